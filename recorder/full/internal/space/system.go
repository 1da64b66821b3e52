//go:build amd64

package space

import (
	"slices"
	"strings"
)

var systemDirectories = []string{"/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/", "/nix/store/", "/gnu/store/", "/var/cache/"}

// IsSystemFile reports whether a file lies where files are replaced, not rewritten, so that even
// a shared mapping of it need not be externally writable. It is still checked for changes.
func IsSystemFile(name string) bool {
	return slices.ContainsFunc(systemDirectories, func(dir string) bool { return strings.HasPrefix(name, dir) })
}
