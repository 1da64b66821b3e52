//go:build amd64

package full_test

import (
	"testing"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/test/inferiortest"
)

func TestLiveScenarios(t *testing.T) {
	inferiortest.Run(t, inferiortest.Engine{
		Adopt: func(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
			return full.Start(tracer, handover, full.Config{History: 1 << 30, Notify: func(text string) { t.Log(text) }})
		},
		Skip: map[string]string{"StepOverClone": "its child shares memory without being a thread, which ends recording"},
	})
}
