# Packs the files that build.sh has staged in the source directory.
# Amazon Linux 2's rpm cannot read zstd.
%global _binary_payload w9.gzdio
%global _build_id_links none
%global __os_install_post %{nil}

Name:           pcluster-check-update
Version:        %{package_version}
Release:        1
Summary:        In-place cluster updates for AWS ParallelCluster nodes
License:        %{package_license}
Group:          System Environment/Base
AutoReqProv:    no
Requires:       systemd
Requires:       util-linux

%description
A systemd timer runs this program every minute. It compares a trigger file on
storage shared with the head node to a local checkpoint, and runs the update
action when they differ. It is not an AWS product.

%install
cp -a %{_sourcedir}/root/. %{buildroot}
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%post -f %{_sourcedir}/rpm/post

%preun -f %{_sourcedir}/rpm/preun

%postun -f %{_sourcedir}/rpm/postun

%files
%defattr(-,root,root,-)
/usr/bin/%{name}
/usr/lib/systemd/system/%{name}.*
%config(noreplace) /etc/logrotate.d/%{name}
/usr/libexec/%{name}
/usr/share/%{name}
/usr/share/bash-completion/completions/%{name}
/usr/share/fish/vendor_completions.d/%{name}.fish
/usr/share/zsh/site-functions/_%{name}
%doc /usr/share/doc/%{name}
%doc /usr/share/man/man?/*
%license /usr/share/licenses/%{name}

%changelog
* %{package_date} pcluster-check-update maintainers - %{package_version}-1
- CHANGELOG.md says what this release changes.
