#define RAISE_PLAIN(kind) RAISE(kind, 0, 0, 0)
#define RAISE_WITH_REAL(kind, value) RAISE(kind, (i64)F64_BITS(value), 0, 0)
