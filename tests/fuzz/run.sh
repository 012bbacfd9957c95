#!/bin/sh
# usage: run.sh BUILD TARGET SECONDS
#
# Runs one fuzzer on its corpus in BUILD/corpus, which grows. A finding is left in BUILD/findings.
set -eu

case $2 in
program) longest=8000 ;;
*) longest=4096 ;;
esac

# Stacks of allocations halve the speed. To see them, run the fuzzer on the finding alone.
export ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=32:allocator_may_return_null=1
export UBSAN_OPTIONS=print_stacktrace=1
mkdir -p "$1/findings"
exec "$1/tests/fuzz/fuzz_$2" "$1/corpus/$2" -dict="$1/corpus/$2.dict" -max_total_time="$3" \
    -max_len=$longest -timeout=30 -rss_limit_mb=2048 -mutate_depth=8 -entropic=0 -reload=0 \
    -print_funcs=0 -print_final_stats=1 -artifact_prefix="$1/findings/$2-"
