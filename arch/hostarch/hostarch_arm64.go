package hostarch

import (
	"github.com/backstep-dev/backstep/arch/arm"
	"github.com/backstep-dev/backstep/arch/arm64"
)

var wide, narrow = arm64.Arch, arm.Arch
