# Makes the directory `art`: Debian's ART, and what else it needs to start.

include target.mk

native_halves := $(patsubst %,art/lib/lib%.so,icu_jni javacore openjdk)

runtime: art/run art/launch art/boot.dex $(native_halves)

art/run: run
	install -D $< $@

art/lib/ld.so:
	mkdir -p $(@D)
	cp -a $(libraries)/*.so.* $(libraries)/android/*.so* $(@D)
	ln -sf $(notdir $(wildcard $(libraries)/ld-linux-*)) $@

# Debian takes these functions from 7-Zip's library, where XzCompress has other arguments.
lzma := $(patsubst %,../sources/external/lzma/C/%.c,7zCrc 7zCrcOpt 7zStream Alloc Bra Bra86 BraIA64 CpuArch \
  Delta LzFind Lzma2Dec Lzma2Enc LzmaDec LzmaEnc Sha256 Xz XzCrc64 XzCrc64Opt XzDec XzEnc XzIn)
art/lib/7z.so: | art/lib/ld.so
	clang $(target) $(link) -w -O1 -D_7ZIP_ST -DZ7_ST -fPIC -shared $(lzma) -o $@

art/lib/libmend.so: mend.c | art/lib/ld.so
	clang $(target) $(link) -Wall -O2 -fPIC -shared $< -o $@

# ART loads the native halves of its class library, of which ours has none.
$(native_halves): | art/lib/ld.so
	clang $(target) $(link) -shared -x c /dev/null -o $@

art/launch: launch.c art/lib/libmend.so art/lib/7z.so
	clang $(target) $(link) -Wall -O2 -I=/usr/include/android $< $(art_libraries) -o $@

art/boot.dex: boot.py | art/lib/ld.so
	rm -rf boot && python3 $< $(source) boot
	smali assemble --api 28 boot -o $@
