package hostarch

import "github.com/backstep-dev/backstep/arch/arm"

// A 32-bit tracer has only 32-bit programs.
var wide, narrow = arm.Arch, arm.Arch
