#!/bin/sh
# usage: fetch.sh URL SUMS FOLDER
#
# For each line "SHA256  NAME" of SUMS, downloads URL/NAME.gz into FOLDER unless it is there. The
# sums are of the unpacked bytes, because mirrors compress differently. A file gets its name only
# once it is whole and checked.
set -eu
url=$1 sums=$2 folder=$3

fail() {
    echo "$1" >&2
    exit 1
}

download() {
    if command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --connect-timeout 20 --speed-limit 1 \
            --speed-time 60 --output "$2" "$1"
    elif command -v wget >/dev/null; then
        wget --quiet --timeout=20 --tries=2 --output-document="$2" "$1"
    else
        fail "Downloading $1 needs curl or wget."
    fi
}

sha256() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi; }

mkdir -p "$folder"
partial=$folder/partial.$$
trap 'rm -f "$partial"' EXIT
trap 'exit 1' HUP INT TERM

while read -r sum name; do
    [ ! -f "$folder/$name.gz" ] || continue
    echo "Fetching $url/$name.gz"
    download "$url/$name.gz" "$partial" || fail "Could not download $url/$name.gz."
    if ! gzip -t <"$partial" 2>/dev/null || [ "$(gzip -dc <"$partial" | sha256)" != "$sum  -" ]; then
        fail "$url/$name.gz does not match its checksum."
    fi
    mv "$partial" "$folder/$name.gz"
done <"$sums"
