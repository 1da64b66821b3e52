package native_test

import (
	"testing"

	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/internal/inferior/inferiortest"
	"github.com/backstep-dev/backstep/internal/native"
	"github.com/backstep-dev/backstep/ptrace"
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
