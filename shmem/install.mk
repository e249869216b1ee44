# The OpenSHMEM runtime's part of the Makefile.
shmem_soname := libudma_shmem.so.$(basename $(version))
# With nothing to unwind, an entry point can jump to its body.
shmem_build = $(CARGO) rustc $(options) --package udma-shmem --lib --crate-type cdylib $(1) -- \
    -C panic=abort -C link-arg=-Wl,-soname,$(shmem_soname),-z,nodelete

# Installs the compiler wrapper $(1), which runs $(3) unless the variable $(2) names another.
shmem_wrapper = printf '%s\n' '\#!/bin/sh' 'includedir='\''$(prefix)/include'\' \
    'libdir='\''$(libdir)'\' 'compiler=$${$(2):-$(3)}' | cat - shmem/bin/oshcc.in > '$(built)/$(1)' && \
    install -D '$(built)/$(1)' '$(DESTDIR)$(prefix)/bin/$(1)'

.PHONY: shmem install-shmem
all: shmem
install: install-shmem

shmem:
	$(call shmem_build)

# Only Cargo's report says where the build wrote the headers.
install-shmem: shmem
	out=$$($(call shmem_build,--quiet --message-format json) | \
	    sed -n '/udma-shmem@/s/.*"out_dir":"\([^"]*\)".*/\1/p') && \
	install -D -m 644 -t '$(DESTDIR)$(prefix)/include' "$$out"/include/*.h && \
	install -D -m 644 -t '$(DESTDIR)$(prefix)/include/mpp' "$$out"/include/mpp/*.h
	install -D '$(built)/libudma_shmem.so' '$(DESTDIR)$(libdir)/$(shmem_soname)'
	ln -sf $(shmem_soname) '$(DESTDIR)$(libdir)/libudma_shmem.so'
	$(call shmem_wrapper,oshcc,OSHMEM_CC,cc)
	$(call shmem_wrapper,oshc++,OSHMEM_CXX,c++)
	install -D shmem/bin/oshrun '$(DESTDIR)$(prefix)/bin/oshrun'
	printf '%s\n' 'prefix=$(call escaped,$(prefix))' 'libdir=$(call escaped,$(libdir))' \
	    'version=$(version)' | cat - shmem/udma-shmem.pc.in > '$(built)/udma-shmem.pc'
	install -D -m 644 '$(built)/udma-shmem.pc' '$(DESTDIR)$(libdir)/pkgconfig/udma-shmem.pc'
