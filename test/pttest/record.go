package pttest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/test/testenv"
)

// Workloads names the stock programs that Record can run.
var Workloads = []string{"gzip", "sqlite3", "python3"}

// Recording is a long trace of a stock program, made by the software source.
type Recording struct {
	Path  string // of the perf.data
	Trace []byte
	Image Image
}

// Record runs one of Workloads for about 1.5 million instructions for each unit of work.
func Record(t testing.TB, name string, work int) *Recording {
	t.Helper()
	program := filepath.Join("/usr/bin", name) // not a wrapper that $PATH may have
	args := map[string]string{
		"gzip":    "-kf %s",
		"sqlite3": "-init %s :memory: .quit",
		"python3": "-S %s",
	}[name]
	script := fmt.Sprintf("target remote | %s --stop-at-exit - %s "+args, testenv.Backstep(t), testenv.Tool(t, program, name), WriteFile(t, input(name, work)))
	r := &Recording{Path: filepath.Join(t.TempDir(), "perf.data")}
	gdb := exec.Command(testenv.GDB(t), "-nx", "-batch", "-ex", "set sysroot /", "-ex", script, "-ex", "continue", "-ex", "monitor save-pt "+r.Path, "-ex", "kill")
	output, _ := gdb.CombinedOutput()
	data, err := os.ReadFile(r.Path)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	file := Must(perfdata.Read(data))
	r.Trace, r.Image = file.Streams[0].Pieces[0], file.Mappings
	return r
}

func input(name string, work int) []byte {
	switch name {
	case "sqlite3":
		return fmt.Appendf(nil, `create table t as with recursive n(i) as (select 1 union all select i+1 from n where i < %d)
			select i, hex(i*i*7919 %% 100003) as h from n;
			create index by_h on t(h);
			create table u as select count(*) from t as a join t as b on a.h = b.h;`, 150*work)
	case "python3":
		return fmt.Appendf(nil, "d = {}\nfor i in range(%d):\n    d[str(i * i %% 1009)] = sorted([i %% 7, i %% 5, i %% 3])\n", 210*work)
	}
	random, words := rand.New(rand.NewPCG(5, 6)), strings.Fields(string(Must(os.ReadFile(here("testdata/libipt.c")))))
	var text bytes.Buffer
	for text.Len() < 16_000*work {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.Bytes()
}
