# Adds the JIT and dex2oat, which Debian does not build. They are not optimised, but their output is.

compilers: runtime art/lib/libart-compiler.so art/dex2oat64

include runtime.mk

# ART's own lists have every architecture. Each 64-bit back end needs parts of its 32-bit one.
listed = $(addprefix $1/,$(shell grep -oP '^ +"\K[\w/]+\.cc(?=",)' $(source)/$1/Android.bp | sort -u))
without = $(shell printf '%s\n' $2 | grep -vE '$1')
vixl := -I=/usr/include/vixl -DVIXL_CODE_BUFFER_MMAP $(addprefix -DVIXL_INCLUDE_TARGET_,A32 T32 A64)
ifeq ($(ARCH),arm64)
  unwanted := test|riscv|x86|/arm/.*(_arm|vixl|thumb2)\.cc|_arm\.cc|_arm_vixl|thumb2
  back_end := -DART_ENABLE_CODEGEN_arm64 $(vixl)
  assembler := -lvixl
else ifeq ($(ARCH),armhf)
  unwanted := test|riscv|x86|arm64
  back_end := -DART_ENABLE_CODEGEN_arm $(vixl)
  assembler := -lvixl
else
  unwanted := test|riscv|[_/]arm|_shared\.cc
  back_end := -DART_ENABLE_CODEGEN_x86_64 -DART_ENABLE_CODEGEN_x86
  shared := compiler/optimizing/instruction_simplifier_x86_shared.cc
endif
jit := $(call without,$(unwanted),$(call listed,compiler)) $(shared)
dex2oat := $(call without,$(unwanted),$(call listed,dex2oat)) \
  $(call without,test|main|dexdiag,$(call listed,dexlayout))

# Structures must have the layout that they have in Debian's libart, so its macros are taken over.
macros := $(shell grep -oP '^ +\K-D(?!BUILDING_LIBART|ART_ENABLE_CODEGEN)\S+' $(source)/debian/libart.mk)
includes := -I. $(addprefix -I=/usr/include/android/,. cpu_features lzma nativehelper) \
  $(addprefix -I$(source)/,. cmdline compiler dex2oat dex2oat/include dexlayout disassembler libartbase \
    libartpalette/include libdexfile libelffile libnativebridge/include libnativeloader/include libprofile \
    runtime sigchainlib tools/cpp-define-generator)
# Android's build clears all variables, and ART counts on it. Before version 16, clang wants to be asked twice.
zeroed := -ftrivial-auto-var-init=zero $(if $(filter 14.% 15.%,$(shell clang -dumpversion)), \
  -enable-trivial-auto-var-init-zero-knowing-it-will-be-removed-from-clang)
compile := clang++ $(target) $(macros) $(back_end) $(includes) -std=gnu++17 -w -fPIC -DNDEBUG -fno-rtti \
  -fno-exceptions -fvisibility-inlines-hidden -fpch-instantiate-templates $(zeroed)

asm_defines.h:
	$(compile) -S $(source)/tools/cpp-define-generator/asm_defines.cc -o asm_defines.s
	python3 $(source)/tools/cpp-define-generator/make_header.py asm_defines.s >$@

common.pch: common.h asm_defines.h
	$(compile) -x c++-header $< -o $@

# JNI's calling conventions reuse names that are in the precompiled header.
objects/%.o: $(source)/%.cc common.pch
	mkdir -p $(@D)
	$(compile) $(if $(findstring jni/quick,$<),,-include-pch common.pch) -c $< -o $@

# What prints enumerations.
compiler_headers := linker/linker_patch.h $(addprefix optimizing/,locations.h nodes.h optimizing_compiler_stats.h)
dex2oat_headers := linker/image_writer.h
%_operators.o: common.pch
	python3 $(source)/tools/generate_operator_out.py $(source)/$* $(addprefix $(source)/$*/,$($*_headers)) >$*_operators.cc
	$(compile) -include-pch common.pch -c $*_operators.cc -o $@

art/lib/libart-compiler.so: $(jit:%.cc=objects/%.o) compiler_operators.o | runtime
	clang++ $(target) $(link) -shared $^ $(assembler) -o $@

art/dex2oat64: $(dex2oat:%.cc=objects/%.o) dex2oat_operators.o | art/lib/libart-compiler.so
	clang++ $(target) $(link) -Wl,--export-dynamic $^ -lart-compiler $(art_libraries) $(assembler) -lcrypto -o $@
