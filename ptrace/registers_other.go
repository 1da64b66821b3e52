//go:build !amd64

package ptrace

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
)

// This host cannot debug yet. registers_amd64.go says what each of these is to do.

func (t TID) Registers() (arch.Registers, error)           { return arch.Registers{}, hostarch.Check() }
func (t TID) SetRegisters(*arch.Registers) error           { return hostarch.Check() }
func (t TID) ExtraRegisters() (arch.ExtraRegisters, error) { return nil, hostarch.Check() }
func (t TID) SetExtraRegisters(arch.ExtraRegisters) error  { return hostarch.Check() }
func (t TID) HasShadowStack() bool                         { return false }
