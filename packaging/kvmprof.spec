Name:           kvmprof
Version:        0.1.0
Release:        1%{?dist}
Summary:        Profiler of KVM guests that runs on the hypervisor
License:        MIT
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  bpftool clang gcc groff-base make protobuf-c-compiler
BuildRequires:  binutils-devel libpfm-devel systemd-rpm-macros
BuildRequires:  pkgconfig(glib-2.0) >= 2.66
BuildRequires:  pkgconfig(gnutls)
BuildRequires:  pkgconfig(json-c)
BuildRequires:  pkgconfig(libbpf) >= 1.0
BuildRequires:  pkgconfig(libcap)
BuildRequires:  pkgconfig(capstone)
BuildRequires:  pkgconfig(libdw)
BuildRequires:  pkgconfig(libelf)
BuildRequires:  pkgconfig(liblzma)
BuildRequires:  pkgconfig(libmicrohttpd)
BuildRequires:  pkgconfig(libprotobuf-c)
BuildRequires:  pkgconfig(libseccomp)
BuildRequires:  pkgconfig(libvirt)
BuildRequires:  pkgconfig(libxml-2.0)
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  pkgconfig(ncursesw)
BuildRequires:  pkgconfig(smartcols)
BuildRequires:  pkgconfig(zlib)
# These are loaded at their first use, so rpmbuild does not see them.
Requires:       capstone gnutls libmicrohttpd libpfm libxml2
Suggests:       elfutils-debuginfod-client libvirt-libs

%description
kvmprof shows what KVM virtual machines are doing, with nothing installed in
them: guest kernel functions by name, guest time apart from host time, VM
exits and hardware counters. It says why a VM is slow, names the noisy
neighbour, and exports metrics to Prometheus.

%prep
%autosetup

%build
%configure
%make_build

%install
%make_install systemdunitdir=%{_unitdir}

%post
%systemd_post kvmprof-monitor.service

%preun
%systemd_preun kvmprof-monitor.service

%postun
%systemd_postun_with_restart kvmprof-monitor.service

%files
%license LICENSE
%doc README NEWS docs
%{_bindir}/kvmprof
%{_datadir}/kvmprof
%{_unitdir}/kvmprof-monitor.service
%{_mandir}/man1/kvmprof*
%{_mandir}/man5/kvmprof*
%{_datadir}/bash-completion/completions/kvmprof
%{_datadir}/zsh/site-functions/_kvmprof
