#!/bin/sh
# usage: arm_libraries.sh FOLDER
#
# Unpacks Debian's arm64 builds of the libraries that the tests link into FOLDER. apt keeps its lists
# there too, so this needs no root and adds no architecture to the system.
set -eu

rm -rf "$1"
mkdir -p "$1/apt/lists/partial" "$1/apt/archives/partial"
folder=$(cd "$1" && pwd)
cd "$folder/apt"
touch status

apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User= \
        -o "Dir::State=$PWD" -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD" "$@"
}

apt update || true # a source may have nothing for arm64
apt download libjansson4 libjansson-dev libcmocka0 libcmocka-dev
for package in *.deb; do
    dpkg --extract "$package" "$folder"
done
rm -rf "$folder/apt"
