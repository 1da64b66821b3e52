//go:build amd64

package full_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/testenv"
)

// program is one that people really debug. Its command prints the same on every run.
type program struct {
	name    string
	command func(testing.TB) []string
}

func tool(name, debianPackage string, args ...string) func(testing.TB) []string {
	return func(t testing.TB) []string { return append([]string{testenv.Tool(t, name, debianPackage)}, args...) }
}

var programs = []program{
	{"ls", tool("ls", "coreutils", "-lR", "--time-style=full-iso", "/usr/include/linux")},
	{"sqlite3", tool("sqlite3", "sqlite3", ":memory:", `with recursive n(i) as (select 1 union all select i + 1 from n where i < 200000)
		select count(distinct printf('%x', i * i % 9973)), sum(sqrt(i)) from n`)},
	{"lua", tool("lua5.4", "lua5.4", "-e", `local t = {} for i = 1, 200000 do t[i] = ("%x"):format(i * 7919 % 10007) end
		table.sort(t) print(#table.concat(t), pcall(error, "thrown"))`)},
	{"python3-threads", tool("/usr/bin/python3", "python3", "testdata/threads.py")},
	{"node", tool("node", "nodejs", "testdata/jit.js")},
	{"go", buildGoProgram},
	{"c++-threads", func(t testing.TB) []string { return []string{fixture(t, "exceptions.cc", "-O1"), "threads"} }},
	{"xz-T2", func(t testing.TB) []string {
		return tool("xz", "xz-utils", "-T2", "-1", "--block-size=1MiB", "-c", numbersFile(t))(t)
	}},
	{"git-log", func(t testing.TB) []string { return tool("git", "git", "-C", repository(t), "log", "-p", "--stat")(t) }},
	{"bash-pipeline", tool("bash", "bash", "-c",
		`for n in 1 2 3; do seq 20000 | sort -r | head -n $n | tr '\n' ' '; echo "$(date -d @0 +%Y)"; done; for ((i = 0; i < 20000; i++)); do ((sum += i)); done; echo $sum`)},
}

func buildGoProgram(t testing.TB) []string {
	path := filepath.Join(t.TempDir(), "goroutines")
	if output, err := exec.Command(testenv.Tool(t, "go", "golang"), "build", "-o", path, "./testdata/goroutines").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return []string{path}
}

func numbersFile(t testing.TB) string {
	var text strings.Builder
	for i := range 600_000 {
		fmt.Fprintln(&text, i*i%1000003)
	}
	path := filepath.Join(t.TempDir(), "numbers")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// repository makes a packed git repository of a few hundred commits.
func repository(t testing.TB) string {
	dir, git := t.TempDir(), testenv.Tool(t, "git", "git")
	var stream, text strings.Builder
	for i := range 600 {
		fmt.Fprintf(&text, "line %d\n", i*i)
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter Test <test@example.com> %d +0000\ndata 4\nadd\nM 644 inline f%d\ndata %d\n%s\n",
			1e9+i, i%7, text.Len(), text.String())
	}
	nativeOutput(t, git, "init", "-q", "-b", "main", dir)
	importer := exec.Command(git, "-C", dir, "fast-import", "--quiet")
	if importer.Stdin = strings.NewReader(stream.String()); importer.Run() != nil {
		t.Fatal("git fast-import failed")
	}
	return dir
}

// Every register and every written page, at moments all through the run, comes back exactly.
func TestPrograms(t *testing.T) {
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			argv := p.command(t)
			want := nativeOutput(t, argv...)
			withSession(t, func(s *session) {
				s.launch(argv...)
				s.checkWhole()
				s.Require(s.printed() == want, "the output is not that of a native run")
			})
		})
	}
}

// BenchmarkSlowdown reports the wall time of recording each program, start-up included, over that of a native run.
func BenchmarkSlowdown(b *testing.B) {
	for _, p := range programs {
		b.Run(p.name, func(b *testing.B) {
			argv := p.command(b)
			var native, recorded time.Duration
			for b.Loop() {
				began := time.Now()
				nativeOutput(b, argv...)
				native += time.Since(began)
				withSession(b, func(s *session) {
					began := time.Now()
					s.launch(argv...)
					s.runToEnd()
					recorded += time.Since(began)
				})
			}
			b.ReportMetric(float64(recorded)/float64(native), "x-native")
			b.ReportMetric(native.Seconds()*1000/float64(b.N), "native-ms")
		})
	}
}
