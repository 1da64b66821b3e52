package hwbp

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

func TestEncoding(t *testing.T) {
	var s Slots
	if err := errors.Join(s.Add(arch.Span(0x1003, 5), Write), s.Add(arch.Span(0x2001, 9), Execute), s.Add(arch.Span(0x3000, 8), ReadWrite)); err != nil {
		t.Fatal(err)
	}
	if got := s.control(); got != 0xb0d1_0055 {
		t.Errorf("DR7 is %#x", got)
	}
	for n, want := range []arch.Addr{0x1003, 0x1004, 0x2001, 0x3000} {
		if got := s.address(n); got != want {
			t.Errorf("DR%d is %v, want %v", n, got, want)
		}
	}
	if got := s.Triggered(0xffff_4ff2); len(got) != 1 || got[0] != (Slot{arch.Span(0x1004, 4), Write}) {
		t.Errorf("triggered %v", got)
	}
}

func TestSlotsAreSharedAndARefusalChangesNothing(t *testing.T) {
	var s Slots
	wide := arch.Span(0x1000, 24)
	if err := errors.Join(s.Add(wide, Write), s.Add(wide, Write)); err != nil {
		t.Fatal(err)
	}
	before := s
	if err := s.Add(arch.Span(0x2000, 16), Write); !errors.Is(err, ErrFull) || s != before {
		t.Errorf("one too many gave %v and left %+v", err, s)
	}
	for _, r := range []arch.Range{{Start: 8, End: 8}, arch.Span(1<<63, 8), arch.Span(8, 1<<64-1)} {
		if s.Add(r, Write) == nil {
			t.Errorf("%v was accepted", r)
		}
	}
}

// The kernel refuses an address that is misaligned for the length which the slot had before.
func TestLoadTakesAThreadBetweenAnyTwoSets(t *testing.T) {
	err := ptrace.Run(func(tracer *ptrace.Tracer) error {
		pid, err := tracer.Launch(ptrace.Command{Path: "true"})
		if err != nil {
			return err
		}
		random := rand.New(rand.NewPCG(1, 2))
		var loaded Slots
		for range 500 {
			var s Slots
			for range random.IntN(4) {
				r := arch.Span(0x1000+arch.Addr(random.IntN(16)), 1+random.Uint64N(8))
				_ = s.Add(r, []Kind{Execute, Write, ReadWrite}[random.IntN(3)]) // it may not fit
			}
			if err := s.Load(pid, &loaded); err != nil {
				return err
			}
			for n := range Count {
				if got, _ := pid.DebugRegister(n); s.slots[n] != (Slot{}) && arch.Addr(got) != s.address(n) {
					t.Errorf("DR%d is %#x, want %v", n, got, s.address(n))
				}
			}
			if got, _ := pid.DebugRegister(controlRegister); got != s.control() {
				t.Errorf("DR7 is %#x, want %#x", got, s.control())
			}
		}
		return tracer.Kill(pid)
	})
	if err != nil {
		t.Fatal(err)
	}
}
