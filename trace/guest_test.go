package trace_test

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// bootGuest runs testdata/guest-init.sh on a kernel that has the function tracers, and returns its sections.
func bootGuest(t *testing.T) map[string]string {
	results := filepath.Join(t.TempDir(), "results")
	guest := testenv.Guest(t, "testdata/guest-init.sh", "file:"+results, testenv.Compile(t, example(t, "write.c"), "-static"))
	console := run(t, command(t, guest.Path, guest.Args[1:]...))
	t.Log(console.stdout, console.stderr)
	text, err := os.ReadFile(results)
	must(t, err)
	sections := map[string]string{}
	for section := range strings.SplitSeq("\n"+string(text), "\n== ") {
		name, body, _ := strings.Cut(section, "\n")
		sections[name] = strings.TrimSpace(body)
	}
	return sections
}

func TestFunctionTracersInGuest(t *testing.T) {
	sections := bootGuest(t)
	t.Log(sections["text"])
	instructions := []string{"main+0", "main+1", "main+4", "main+8", "main+11", "main+15", "main+19"}
	path := `(?s)` + strings.ReplaceAll(strings.Join(instructions, ` .*`), "+", `\+`) + ` .*kernel    vfs_write\(\) \{.* generic_perform_write\(\) \{.*kernel    \} vfs_write  \S+$`
	if !regexp.MustCompile(path).MatchString(sections["text"]) {
		t.Error("the text lacks the instructions, or the write's path after them")
	}

	// Forcing a signal and stopping are part of each trap, and must not show. An interrupt's calls do,
	// and one that frees any dead task calls yama_ptracer_del.
	var outline []string
	depth := 0
	for _, r := range parse(t, sections["graph"]) {
		if r.Phase == "exit" {
			depth--
		}
		if r.Depth != depth && r.Phase != "" || strings.HasPrefix(r.Name, "ptrace_") {
			t.Fatalf("at depth %d: %+v", depth, r)
		}
		if depth == 0 {
			outline = append(outline, strings.TrimSpace(r.Name+" "+r.Phase))
		}
		if r.Phase == "enter" {
			depth++
		}
	}
	expect(t, outline, append(instructions, "vfs_write enter", "vfs_write exit", "write:close")...)
	expect(t, summary(parse(t, sections["function"])), "main", "vfs_write")

	if !regexp.MustCompile(`kprobe:vfs_write  arg1=0xff\w+ arg2=\w+ arg3=6 `).MatchString(sections["kprobe"]) {
		t.Errorf("a kprobe gave: %s", sections["kprobe"])
	}
	if !strings.Contains(sections["freeze"], hex.EncodeToString([]byte("frozen at function:vfs_write"))) {
		t.Errorf("--freeze-on a kernel function gave: %s", sections["freeze"])
	}
	if !regexp.MustCompile(`(?s)engine ptrace .*perf_event_paranoid.* ptrace +main`).MatchString(sections["paranoid"]) {
		t.Errorf("with perf forbidden: %s", sections["paranoid"])
	}
	if !strings.Contains(sections["busy"], "it is in use") {
		t.Errorf("a second graph got: %s", sections["busy"])
	}
	if !strings.Contains(sections["narrowed"], `max_graph_depth holds "2"`) {
		t.Errorf("a graph that would lack calls got: %s", sections["narrowed"])
	}
	if !regexp.MustCompile(`function_graph tracer +yes`).MatchString(sections["doctor"]) {
		t.Errorf("doctor said: %s", sections["doctor"])
	}
	if !strings.Contains(sections["before"], "current_tracer:nop") || sections["after"] != sections["before"] {
		t.Errorf("before:\n%s\nafter a SIGKILL and another run:\n%s", sections["before"], sections["after"])
	}
}
