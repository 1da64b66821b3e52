package native_test

import (
	"flag"
	"testing"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/inferiortest"
)

var program = flag.String("program", "", "run the scenarios on this build of their program, where there is no compiler")
var patience = flag.Duration("patience", 0, "allow each scenario this long, as under emulation")

func adopt(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
	return native.Adopt(tracer, handover)
}

func TestScenarios(t *testing.T) {
	inferiortest.Run(t, inferiortest.Engine{Adopt: adopt, Program: *program, Patience: *patience})
}

func TestScenariosIn32Bits(t *testing.T) {
	inferiortest.Run(t, inferiortest.Engine{Adopt: adopt, CompilerFlags: []string{"-m32"}})
}
