package launchtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// Until it attaches, a stub's tracer has the terminal as the process that the user started would.
func TestStubAtItsOwnTerminal(t *testing.T) {
	const prompt = "shell> "
	shell := exec.Command("bash", "--norc", "--noediting", "-ib")
	shell.Env = append(os.Environ(), "PS1="+prompt, "HISTFILE=", "backstep="+testenv.Backstep(t))
	s := testenv.StartOnTerminal(t, shell)
	s.Expect(prompt)
	s.Type("stty tostop; $backstep --multi 127.0.0.1:0\n", "Listening on port")
	s.Type("\x03", prompt)
	s.Type("$backstep $(tty) true </dev/null\n", "Remote debugging using")
	s.Type("$?#3f", `\$T05`)
}

func TestFrontOfAPIDNamespaceReapsOrphans(t *testing.T) {
	inNamespace := []string{testenv.Tool(t, "unshare", "util-linux"), "--map-root-user", "--pid", "--fork", "--mount-proc"}
	testenv.Need(t, namespacesWork(inNamespace))
	const orphans = `orphan=$(true & echo $!); while test -e /proc/$orphan; do sleep 0.01; done; echo reaped $((6*7))`
	debug := []string{testenv.Backstep(t), "debug", "--record=off", "--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-batch", "--gdb-arg=-ex=continue"}
	command := append(append(inNamespace, debug...), "--", "sh", "-c", orphans)
	testenv.Start(t, command[0], command[1:]...).Expect("reaped 42")
}

func namespacesWork(inNamespace []string) error {
	if output, err := exec.Command(inNamespace[0], append(inNamespace[1:], "true")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w", strings.TrimSpace(string(output)), errors.ErrUnsupported)
	}
	return nil
}
