//go:build !amd64

package hwbp

import "github.com/backstep-dev/backstep/arch/hostarch"

// This host cannot debug yet. load_amd64.go says what each of these is to do.
const Count, MaxLen, userLimit = 0, 1, 0

type Thread any

func (s *Slots) Load(Thread, *Slots) error { return hostarch.Check() }
func ReadStatus(Thread) (Status, error)    { return 0, hostarch.Check() }
