package expr

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// Sampled is the Thread of a probe's sample.
type Sampled struct {
	Sample *agent.Sample
	// Missed says that something was asked for that the sample lacks, so what came of it is not the truth.
	Missed bool
}

var errMissed = errors.New("not in the sample")

// Unreadable is the error of a Thread whose program has no memory at addr.
func Unreadable(addr arch.Addr) error { return fmt.Errorf("cannot read %v", addr) }

// Registers implements Thread.
func (s *Sampled) Registers() *arch.Registers { return &s.Sample.Regs }

// ExtraRegisters implements Thread.
func (s *Sampled) ExtraRegisters() (arch.ExtraRegisters, error) {
	if s.Sample.ExtraRegisters == nil {
		s.Missed = true
		return nil, errMissed
	}
	return s.Sample.ExtraRegisters, nil
}

func (s *Sampled) Read(addr arch.Addr, buffer []byte) error {
	if s.Sample.Copy(addr, buffer) < len(buffer) {
		return s.miss(addr)
	}
	return nil
}

// readText needs nothing past a zero byte.
func (s *Sampled) readText(addr arch.Addr, buffer []byte) error {
	if n := s.Sample.Copy(addr, buffer); n < len(buffer) && bytes.IndexByte(buffer[:n], 0) < 0 {
		return s.miss(addr)
	}
	return nil
}

func (s *Sampled) miss(addr arch.Addr) error {
	if addr < arch.PageSize {
		return Unreadable(addr)
	}
	s.Missed = true
	return errMissed
}
