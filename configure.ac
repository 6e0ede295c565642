AC_PREREQ([2.69])
AC_INIT([kvmprof], [0.1.0])
AC_CONFIG_SRCDIR([src/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_CANONICAL_HOST
AC_PROG_CC
AC_SUBST([ARFLAGS], [cr])
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_SED

AS_CASE([$host_cpu],
    [x86_64], [BPF_ARCH=x86],
    [aarch64], [BPF_ARCH=arm64],
    [AC_MSG_ERROR([kvmprof runs on x86-64 and arm64 hosts, not on $host_cpu])])
AC_SUBST([BPF_ARCH])

dnl Everything that is missing is named at once, so that one install is enough.
kp_missing=
AC_DEFUN([KP_MISSING], [kp_missing="$kp_missing
  $1: $2 (Debian, Ubuntu), $3 (Fedora, RHEL)"])

dnl KP_PROGRAM(VARIABLE, NAME, DEBIAN PACKAGE, FEDORA PACKAGE)
AC_DEFUN([KP_PROGRAM], [
    AC_ARG_VAR([$1], [the $2 program])
    AC_PATH_PROG([$1], [$2], [], [$PATH:/usr/sbin])
    AS_IF([test -z "$$1"], [KP_MISSING([$2], [$3], [$4])])])
KP_PROGRAM([PKG_CONFIG], [pkg-config], [pkgconf], [pkgconf-pkg-config])
KP_PROGRAM([CLANG], [clang], [clang], [clang])
KP_PROGRAM([BPFTOOL], [bpftool], [bpftool], [bpftool])
KP_PROGRAM([PROTOC_C], [protoc-c], [protobuf-c-compiler], [protobuf-c-compiler])
KP_PROGRAM([SOELIM], [soelim], [groff-base], [groff-base])

dnl KP_LIBRARY(MODULE [>= VERSION], DEBIAN PACKAGE, FEDORA PACKAGE, [headers-only])
AC_DEFUN([KP_LIBRARY], [
    AC_MSG_CHECKING([for $1])
    AS_IF([test -n "$PKG_CONFIG" && "$PKG_CONFIG" --exists "$1"],
        [AC_MSG_RESULT([yes])
         DEPS_CFLAGS="$DEPS_CFLAGS `"$PKG_CONFIG" --cflags-only-I "$1"`"
         m4_ifblank([$4], [DEPS_LIBS="$DEPS_LIBS `"$PKG_CONFIG" --libs "$1"`"])],
        [kp_found=`"$PKG_CONFIG" --modversion m4_bpatsubst([$1], [ .*]) 2>/dev/null`],
        [AC_MSG_RESULT([no, only $kp_found])
         kp_missing="$kp_missing
  $1: version $kp_found is installed, which is too old. Take a newer one from a later release of
    the distribution, or build it and add its directory to PKG_CONFIG_PATH."],
        [AC_MSG_RESULT([no])
         KP_MISSING([$1], [$2], [$3])])])
KP_LIBRARY([glib-2.0 >= 2.66], [libglib2.0-dev], [glib2-devel])
KP_LIBRARY([libvirt], [libvirt-dev], [libvirt-devel], [loaded at run time, where it is installed])
KP_LIBRARY([libxml-2.0], [libxml2-dev], [libxml2-devel])
KP_LIBRARY([libelf], [libelf-dev], [elfutils-libelf-devel])
KP_LIBRARY([libdw], [libdw-dev], [elfutils-devel])
KP_LIBRARY([libbpf >= 1.0], [libbpf-dev], [libbpf-devel])
KP_LIBRARY([smartcols], [libsmartcols-dev], [libsmartcols-devel])
KP_LIBRARY([ncursesw], [libncurses-dev], [ncurses-devel])
KP_LIBRARY([json-c], [libjson-c-dev], [json-c-devel])
KP_LIBRARY([libprotobuf-c], [libprotobuf-c-dev], [protobuf-c-devel])
KP_LIBRARY([libmicrohttpd], [libmicrohttpd-dev], [libmicrohttpd-devel])
KP_LIBRARY([gnutls], [libgnutls28-dev], [gnutls-devel])
KP_LIBRARY([libzstd >= 1.4], [libzstd-dev], [libzstd-devel])
KP_LIBRARY([zlib], [zlib1g-dev], [zlib-devel])
KP_LIBRARY([liblzma], [liblzma-dev], [xz-devel])
KP_LIBRARY([libseccomp], [libseccomp-dev], [libseccomp-devel])
KP_LIBRARY([libcap], [libcap-dev], [libcap-devel])
KP_LIBRARY([capstone >= 4.0.2], [libcapstone-dev], [capstone-devel])
AC_CHECK_LIB([pfm], [pfm_initialize], [DEPS_LIBS="$DEPS_LIBS -lpfm"],
    [KP_MISSING([libpfm4], [libpfm4-dev], [libpfm-devel])])
AC_CHECK_LIB([iberty], [rust_demangle_callback], [DEPS_LIBS="$DEPS_LIBS -liberty"],
    [KP_MISSING([libiberty], [libiberty-dev], [binutils-devel])])
AS_IF([test -n "$kp_missing"], [AC_MSG_ERROR([install what is missing or too old:$kp_missing])])

dnl src/late-libraries.c loads these by the names that the linker would have given them.
AC_CHECK_TOOL([READELF], [readelf])
kp_libs=$LIBS
LIBS="-Wl,--no-as-needed $DEPS_LIBS"
AC_LINK_IFELSE([AC_LANG_PROGRAM], [kp_needed=`$READELF -d conftest$EXEEXT`])
LIBS=$kp_libs
m4_foreach_w([kp_name], [capstone gnutls microhttpd pfm xml2], [
    kp_soname=`echo "$kp_needed" | grep -o 'lib[]kp_name\.so[[.0-9]]*'`
    AS_IF([test -z "$kp_soname"], [AC_MSG_ERROR([cannot link with a shared lib[]kp_name: see config.log])])
    AC_DEFINE_UNQUOTED([SONAME_]m4_toupper(kp_name), ["$kp_soname"], [The library's file.])])

dnl Warnings in other projects' headers are not ours to fix.
DEPS_CFLAGS=`for flag in $DEPS_CFLAGS; do echo "$flag"; done | sort -u | $SED 's/^-I/-isystem /' | tr '\n' ' '`
AC_SUBST([DEPS_CFLAGS])
AC_SUBST([DEPS_LIBS])

AC_MSG_CHECKING([for criterion])
AS_IF([CRITERION_LIBS=`"$PKG_CONFIG" --libs criterion 2>/dev/null`],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no; make check needs libcriterion-dev])])
AC_SUBST([CRITERION_LIBS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
    [SANITIZER_CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
