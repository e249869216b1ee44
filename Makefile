# Builds and installs the command and the C library: `make install PREFIX=DIR`.
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
# `relay` builds for relay tables.
FEATURES ?=
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR

version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' capi/Cargo.toml)
# Before 1.0 each minor version may change the ABI.
soname := libudma.so.$(basename $(version))
built := $(CARGO_TARGET_DIR)/release
# With the same features for both, the driver is compiled once.
options := --release --locked --features 'udma/default $(FEATURES)'

# A relative folder would mean nothing in udma.pc, and not every shell expands `PREFIX=~/x`.
absolute = $(shell realpath -ms -- "$$(printf %s '$(1)' | sed "s|^~/|$$HOME/|")")
prefix := $(call absolute,$(PREFIX)/)
libdir := $(call absolute,$(LIBDIR))
space := $() $()
escaped = $(subst $(space),\$(space),$(1))

.PHONY: all install header

# The library's threads outlive its handles, so `nodelete` keeps `dlclose` from unmapping their code.
all:
	$(CARGO) build $(options) --package udma --bin udma
	$(CARGO) rustc $(options) --package udma-capi --lib --crate-type cdylib,staticlib -- \
	    -C link-arg=-Wl,-soname,$(soname),-z,nodelete

install: all
	install -D '$(built)/udma' '$(DESTDIR)$(prefix)/bin/udma'
	install -D -m 644 -t '$(DESTDIR)$(prefix)/include' capi/include/*.h
	install -D '$(built)/libudma_capi.so' '$(DESTDIR)$(libdir)/$(soname)'
	ln -sf $(soname) '$(DESTDIR)$(libdir)/libudma.so'
	install -m 644 '$(built)/libudma_capi.a' '$(DESTDIR)$(libdir)/libudma.a'
	printf '%s\n' 'prefix=$(call escaped,$(prefix))' 'libdir=$(call escaped,$(libdir))' \
	    'version=$(version)' | cat - capi/udma.pc.in > '$(built)/udma.pc'
	install -D -m 644 '$(built)/udma.pc' '$(DESTDIR)$(libdir)/pkgconfig/udma.pc'

header:
	UPDATE_HEADER=1 $(CARGO) test --package udma-capi --test c_library header::is_current

include shmem/install.mk
