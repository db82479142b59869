# Compiling against Debian 13's libraries for ARCH. tools/art runs make beside what it has unpacked.

triple_amd64 := x86_64-linux-gnu
triple_arm64 := aarch64-linux-gnu
triple_armhf := arm-linux-gnueabihf
triple := $(triple_$(ARCH))
root := $(abspath ../$(ARCH)-root)
libraries := $(root)/usr/lib/$(triple)
source := ../sources/art

target := --target=$(triple) --sysroot=$(root)
link := -fuse-ld=lld -Wl,--build-id,--allow-shlib-undefined -Lart/lib

# Debian's libart does not name the libraries that it needs. libsigchain must come before libc.
art_libraries := $(addprefix -l:,libmend.so 7z.so libtinyxml2.so.11 libz.so.1 liblz4.so.1 \
  $(patsubst %,lib%.so.0,sigchain art base log backtrace ziparchive nativebridge nativeloader \
    nativehelper cpu_features cutils dexfile_support))

.DELETE_ON_ERROR:
