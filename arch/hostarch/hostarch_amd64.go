package hostarch

import "github.com/backstep-dev/backstep/arch/amd64"

var wide, narrow = amd64.Long, amd64.Compat
