package native_test

import (
	"testing"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/inferiortest"
)

func adopt(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
	return native.Adopt(tracer, handover)
}

func TestScenarios(t *testing.T) {
	inferiortest.Run(t, inferiortest.Engine{Adopt: adopt})
}

func TestScenariosIn32Bits(t *testing.T) {
	inferiortest.Run(t, inferiortest.Engine{Adopt: adopt, CompilerFlags: []string{"-m32"}})
}
