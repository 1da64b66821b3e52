// Package installtest tests backstep as it is installed: from the tarball, from the .deb, and by go install.
package installtest
