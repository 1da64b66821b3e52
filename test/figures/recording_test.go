package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

const python = "/usr/bin/python3" // what is first on the PATH may be a wrapper

// slowdown times a whole run of a program, the stub's start included, natively, recorded, and under valgrind with no tool. The first two must print the same.
func slowdown(b *testing.B, name, debianPackage string, argv ...string) {
	b.Run(name, func(b *testing.B) {
		argv[0] = testenv.Tool(b, argv[0], debianPackage)
		server, nativeOutput := backstep(b, "full"), b.TempDir()+"/output"
		run := func(argv []string, outputPath string) float64 {
			output, err := os.Create(outputPath)
			must(b, err)
			defer func() { must(b, output.Close()) }()
			command := exec.Command(argv[0], argv[1:]...)
			command.Stdout, command.Stderr = output, output
			return timed(func() { must(b, command.Run()) })
		}
		valgrind := []string{testenv.Tool(b, "valgrind", "valgrind"), "--tool=none", "-q"}
		native := func() float64 { return run(argv, nativeOutput) }
		translated := func() float64 { return run(slices.Concat(valgrind, argv), b.TempDir()+"/output") }
		recorded := func() float64 {
			var s *stub
			took := timed(func() {
				s = startStub(b, server, argv...)
				s.Expect("vCont;c", "W00.*")
			})
			if s.end(); s.Console != "" {
				b.Fatalf("not all of the run may have been recorded: %s", s.Console)
			}
			want, _ := os.ReadFile(nativeOutput)
			if got, _ := os.ReadFile(s.output); !bytes.Contains(got, want) {
				b.Fatalf("recorded, it printed %.200q, and natively %.200q", got, want)
			}
			return took
		}
		native() // fills the page cache
		took := inTurns(b, native, recorded, translated)
		b.ReportMetric(1000*took[0], "native-ms")
		b.ReportMetric(1000*took[1], "recorded-ms")
		b.ReportMetric(took[1]/took[0], "x-native")
		b.ReportMetric(took[2]/took[0], "valgrind-x-native")
	})
}

// prose writes a file of words, of which some are far more common than others.
func prose(b *testing.B, size int) string {
	var text []byte
	for words := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 2, 50_000); len(text) < size; {
		text = fmt.Appendf(text, "%x ", words.Uint64()*2654435761%1000003)
	}
	path := b.TempDir() + "/prose"
	must(b, os.WriteFile(path, text, 0o600))
	return path
}

func BenchmarkComputing(b *testing.B) {
	slowdown(b, "gzip", "gzip", "gzip", "-c", prose(b, 16<<20))
	slowdown(b, "sqlite3", "sqlite3", "sqlite3", ":memory:", ".read testdata/orders.sql")
	slowdown(b, "lua", "lua5.4", "lua5.4", "testdata/paths.lua")
	slowdown(b, "python3", "python3", python, "testdata/texts.py")
	slowdown(b, "recursion in C", "gcc", testenv.Compile(b, "testdata/queens.c", "-O2"))
}

func BenchmarkSystemCalls(b *testing.B) {
	tree := b.TempDir()
	for i := range 20_000 {
		dir := fmt.Sprintf("%s/%d", tree, i/40)
		must(b, os.MkdirAll(dir, 0o700))
		must(b, os.WriteFile(fmt.Sprintf("%s/%d", dir, i), fmt.Appendf(nil, "%2000d\n", i), 0o600))
	}
	slowdown(b, "dd of 500,000 small blocks", "coreutils", "dd", "if=/dev/zero", "of=/dev/null", "bs=64", "count=500000", "status=none")
	slowdown(b, "find among 20,000 files", "findutils", "find", tree, "-size", "+1k", "-name", "*999")
	slowdown(b, "grep through them", "grep", "grep", "-r", " 19999$", tree)
}

func BenchmarkColdStart(b *testing.B) {
	slowdown(b, "true", "coreutils", "true")
	slowdown(b, "python3 -c pass", "python3", python, "-c", "pass")
	compiler, err := exec.Command(testenv.Tool(b, "gcc", "gcc"), "-print-prog-name=cc1").Output()
	must(b, err)
	slowdown(b, "cc1 -O2 on a small file", "gcc", string(bytes.TrimSpace(compiler)), "-quiet", "-O2", "-o", "-", "testdata/queens.c")
}

// BenchmarkToFile times `backstep record`, until the file is closed, beside the stub's recording in memory.
func BenchmarkToFile(b *testing.B) {
	text := prose(b, 8<<20)
	for _, c := range []struct {
		name, debianPackage string
		argv                []string
	}{
		{"gzip", "gzip", []string{"gzip", "-c", text}},
		{"sqlite3", "sqlite3", []string{"sqlite3", ":memory:", ".read testdata/orders.sql"}},
		{"python3", "python3", []string{python, "testdata/texts.py"}},
		{"python3 -c pass", "python3", []string{python, "-c", "pass"}},
		{"dd of 500,000 small blocks", "coreutils", []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=64", "count=500000", "status=none"}},
		{"md5sum of 64 MiB of text", "coreutils", append([]string{"md5sum"}, slices.Repeat([]string{text}, 8)...)},
	} {
		b.Run(c.name, func(b *testing.B) {
			c.argv[0] = testenv.Tool(b, c.argv[0], c.debianPackage)
			server, path := backstep(b, "full"), b.TempDir()+"/run.rec"
			inMemory := func() float64 {
				return timed(func() {
					s := startStub(b, server, c.argv...)
					s.Expect("vCont;c", "W00.*")
					s.end()
				})
			}
			toFile := func() float64 {
				output, err := os.Create(b.TempDir() + "/output")
				must(b, err)
				defer func() { must(b, output.Close()) }()
				command := exec.Command(server[0], append([]string{"record", "-o", path, "--"}, c.argv...)...)
				command.Stdout = output
				return timed(func() { must(b, command.Run()) })
			}
			took := inTurns(b, inMemory, toFile)
			info, err := os.Stat(path)
			must(b, err)
			b.ReportMetric(1000*took[0], "memory-ms")
			b.ReportMetric(1000*took[1], "file-ms")
			b.ReportMetric(took[1]/took[0], "x-memory")
			b.ReportMetric(float64(info.Size())/(1<<20), "MiB")
		})
	}
}
