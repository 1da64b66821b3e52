//go:build !amd64

package hostarch

import "github.com/backstep-dev/backstep/arch"

var wide, narrow *arch.Arch
