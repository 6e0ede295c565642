EXTRA_DIST += debian packaging/kvmprof.spec scripts .ci tests/lab

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = %D%/completion/kvmprof
zshcompletiondir = $(datadir)/zsh/site-functions
dist_zshcompletion_DATA = %D%/completion/_kvmprof

dist_pkgdata_DATA = %D%/monitor/alerts.yml %D%/monitor/dashboard.json
systemdunitdir = $(prefix)/lib/systemd/system
systemdunit_DATA = kvmprof-monitor.service
EXTRA_DIST += %D%/monitor
CLEANFILES += kvmprof-monitor.service

kvmprof-monitor.service: %D%/monitor/kvmprof-monitor.service.in Makefile
	$(AM_V_GEN)$(SED) 's|@''bindir@|$(bindir)|' $< >$@

EXTRA_PROGRAMS = kvmprof-linked kvmprof-static
CLEANFILES += $(EXTRA_PROGRAMS)

# It names the libraries that kvmprof loads late, so that a package's dependencies can be found.
kvmprof_linked_SOURCES = $(command_sources)

# One file that needs no library. scripts/build-static makes it, and sets STATIC_LDFLAGS.
kvmprof_static_SOURCES = $(command_sources) %D%/static.c
kvmprof_static_LDADD = $(LDADD:-lgnutls=) -lelf -lpcre2-8 -lbz2 -llzma -lz -lzstd
EXTRA_kvmprof_static_DEPENDENCIES = static-stubs.ld
kvmprof_static_LDFLAGS = -static -s -Wl,--wrap=dlopen,--gc-sections static-stubs.ld \
	$(STATIC_LDFLAGS)

$(kvmprof_static_OBJECTS): | $(BUILT_SOURCES)

# The static file has neither TLS nor ICU's encodings: GnuTLS cannot be linked into it, and ICU is huge.
CLEANFILES += static-stubs.ld
static-stubs.ld: Makefile libkvmprof.a
	$(AM_V_GEN)nm -u -j libkvmprof.a $$($(CC) -print-file-name=libmicrohttpd.a) \
		$$($(CC) -print-file-name=libxml2.a) 2>/dev/null | sort -u | \
	$(SED) -nE -e 's/^ucnv_open.*/& = kp_static_no_encoding;/p;t' \
		-e 's/^(gnutls|ucnv|UCNV)_.*/& = kp_static_nothing;/p' >$@
