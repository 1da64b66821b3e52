package native_test

import (
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/test/inferiortest"
)

// The plan here is that of a processor which cannot step its ordinary instructions.
func TestScenariosWhereTrapsMakeSteps(t *testing.T) {
	planned := 0
	amd64.Long.PlanStep = func(regs *arch.Registers, memory arch.Memory) arch.Plan {
		code := make([]byte, amd64.ABI64.MaxLen)
		_ = memory.Read(regs.PC(), code) // what is missing does not decode, or is not needed
		inst, err := amd64.ABI64.Decode(code, regs.PC())
		if err != nil || inst.Repeats || inst.Target == regs.PC() || regs.SyscallNumber() >= 0 || inst.Flow > arch.Call {
			return arch.Plan{}
		}
		planned++
		return arch.Plan{Successors: inst.Successors(regs.PC())}
	}
	defer func() { amd64.Long.PlanStep = nil }()
	inferiortest.Run(t, inferiortest.Engine{Adopt: adopt})
	if planned == 0 {
		t.Error("no step was made by traps")
	}
}
