package installtest

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

const checkout = "../.."

func run(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	command := exec.Command(name, args...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(text)
}

func TestGoInstall(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("GOBIN", bin)
	t.Setenv("CGO_ENABLED", "0")
	run(t, checkout, "go", "install", "./cmd/backstep")
	checkReadmeExample(t, bin+"/backstep", checkout)
}

func TestPackages(t *testing.T) {
	dpkg, out := testenv.Tool(t, "dpkg-deb", "dpkg"), t.TempDir()
	t.Setenv("GOFLAGS", "-trimpath=false") // or every library would be compiled afresh
	run(t, checkout, "scripts/package", out, "amd64")
	archives, _ := filepath.Glob(out + "/*")
	if len(archives) != 2 {
		t.Fatalf("got %q, want a tarball and a .deb", archives)
	}
	tarball, deb := archives[0], archives[1]
	run(t, out, "tar", "xzf", tarball)
	run(t, out, dpkg, "--extract", deb, "root")
	version := strings.TrimSpace(run(t, out, dpkg, "--field", deb, "Version"))

	for name, prefix := range map[string]string{"tarball": strings.TrimSuffix(tarball, ".tar.gz"), "deb": out + "/root/usr"} {
		t.Run(name, func(t *testing.T) {
			backstep, doc := prefix+"/bin/backstep", prefix+"/share/doc/backstep"
			if got := run(t, out, backstep, "--version"); !strings.HasPrefix(got, "backstep "+version+",") {
				t.Errorf("the package is %s, and the program says %s", version, got)
			}
			checkReadmeExample(t, backstep, doc)
			checkNotices(t, backstep, read(t, doc+"/copyright"))
			t.Run("man", func(t *testing.T) { checkManPage(t, backstep, prefix+"/share/man/man1/backstep.1.gz") })
			checkCompletions(t, prefix)
		})
	}
}

// checkReadmeExample has explain print the README's steps, and gdb stop where that says: live, and from a recording.
func checkReadmeExample(t *testing.T, backstep, doc string) {
	dir := filepath.Dir(testenv.Compile(t, doc+"/examples/crasher.c"))
	testenv.Start(t, backstep, "record", "-o", dir+"/run.rec", "--", dir+"/crasher").ExpectExit(128 + int(syscall.SIGSEGV))
	shown := regexp.MustCompile("(?s)\\$ backstep explain run.rec\n(.*?)```").FindStringSubmatch(read(t, doc+"/README.md"))[1]
	pattern := regexp.QuoteMeta(regexp.MustCompile(`(?m)(\.\.\.)? +1@\S+$`).ReplaceAllString(shown, " ..."))
	pattern = strings.ReplaceAll(strings.Join(strings.Fields(pattern), `\s+`), `\s+\.\.\.`, ".*")
	if output := run(t, dir, backstep, "explain", "run.rec"); !regexp.MustCompile(pattern).MatchString(output) {
		t.Errorf("the README shows\n%s\nand explain prints\n%s", shown, output)
	}
	args := []string{"debug", "--gdb", testenv.GDB(t), "--gdb-arg=-batch", "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off"}
	for _, command := range []string{"continue", "watch -l order->customer", "reverse-continue"} {
		args = append(args, "--gdb-arg=-ex="+command)
	}
	for _, subject := range [][]string{{"--", "./crasher"}, {"--from", "run.rec"}} {
		if output := run(t, dir, backstep, slices.Concat(args, subject)...); !strings.Contains(output, "order->note[i] = text[i];") {
			t.Errorf("with %s, gdb prints\n%s", subject, output)
		}
	}
}

func checkNotices(t *testing.T, backstep, notices string) {
	build, err := buildinfo.ReadFile(backstep)
	if err != nil {
		t.Fatal(err)
	}
	for _, module := range build.Deps {
		if !strings.Contains(notices, module.Path+" "+module.Version+"\n\n") {
			t.Errorf("%s is linked in without its notice", module.Path)
		}
	}
}

// checkManPage looks in the rendered page for every flag that any --help shows.
func checkManPage(t *testing.T, backstep, path string) {
	groff := testenv.Tool(t, "groff", "groff-base")
	page := run(t, ".", "sh", "-c", `gzip -dc "$0" | "$1" -man -ww -Tascii -P-cbou`, path, groff)
	if strings.Contains(page, "troff:") {
		t.Errorf("groff warns:\n%s", page)
	}
	help := run(t, ".", backstep, "--help")
	stub, commands, _ := strings.Cut(page, "\nCOMMANDS\n")
	sections := map[string]string{help: stub}
	for _, name := range regexp.MustCompile(`(?m)^  backstep ([a-z-]+) `).FindAllStringSubmatch(help, -1) {
		_, rest, _ := strings.Cut(commands, "   backstep "+name[1]+"\n")
		sections[run(t, ".", backstep, name[1], "--help")], _, _ = strings.Cut(rest, "\n   backstep ")
	}
	for help, section := range sections {
		for _, flag := range regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)`).FindAllStringSubmatch(help, -1) {
			if !strings.Contains(section, "\n       "+flag[1]) {
				t.Errorf("%s is missing from:\n%s", flag[1], section)
			}
		}
	}
	if len(sections) < 9 {
		t.Errorf("found only %d commands", len(sections))
	}
}

func checkCompletions(t *testing.T, prefix string) {
	for shell, c := range map[string]struct {
		file string
		args []string
	}{
		"bash": {"bash-completion/completions/backstep", []string{"testdata/complete.bash"}},
		"zsh":  {"zsh/*/_backstep", []string{"-f", "testdata/complete.zsh"}},
		"fish": {"fish/vendor_completions.d/backstep.fish", []string{"--no-config", "-c", "source $argv[1]; complete -C $argv[2]"}},
	} {
		t.Run(shell, func(t *testing.T) {
			path := testenv.Tool(t, shell, shell)
			if _, err := os.Stat("/usr/share/bash-completion/bash_completion"); err != nil && shell == "bash" {
				testenv.Unavailable(t, "bash cannot complete: apt-get install bash-completion")
			}
			t.Setenv("HOME", t.TempDir())
			t.Setenv("PATH", prefix+"/bin:"+os.Getenv("PATH"))
			files, _ := filepath.Glob(filepath.Join(prefix, "share", c.file))
			for line, want := range map[string]string{
				"doc": "doctor", "--att": "--attach", "trace --eng": "--engine", "trace --engine up": "uprobe", "debug --record=fu": "full",
				"rep": "replay", "replay --li": "--list", "record --unt": "--until-failure", "dap --gdb-a": "--gdb-arg",
			} {
				got := run(t, ".", "timeout", slices.Concat([]string{"60", path}, c.args, files, []string{"backstep " + line})...)
				if !strings.Contains(got, want) || strings.Count(got, "\n") != 1 {
					t.Errorf("%q completes to %q, want only %s", line, got, want)
				}
			}
		})
	}
}
