package unpack_test

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/unpack"
	"github.com/backstep-dev/backstep/test/testenv"
)

func TestNamesStayInside(t *testing.T) {
	dir := t.TempDir()
	temporary := filepath.Join(dir, "tmp")
	testenv.Must(t, os.Mkdir(temporary, 0o700))
	t.Setenv("TMPDIR", temporary)
	binary := recorder.Binary{Contents: io.NewSectionReader(strings.NewReader(""), 0, 0)}
	for _, name := range []string{"../../../up.c", dir + "/absolute.c", "/../../../root.c", "/line\nbreak/a.c", `/quo"te/a.c`, "..", ""} {
		for kind := symbols.Source; kind <= symbols.Directory; kind++ {
			binary.Companions = append(binary.Companions, recorder.Companion{
				Companion: symbols.Companion{Kind: kind, Name: name, BuildID: []byte(name)},
				Size:      4, Contents: io.NewSectionReader(strings.NewReader("text"), 0, 4),
			})
		}
	}
	files, _ := unpack.Unpack([]recorder.Binary{binary}, func(string) {}) // some are no names for a file
	private, written := filepath.Dir(files.Script())+"/", 0
	testenv.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			written++
			if !strings.HasPrefix(path, private) {
				t.Errorf("%q was written", path)
			}
		}
		return err
	}))
	script, err := os.ReadFile(files.Script())
	if err != nil || written < 10 || strings.Contains(string(script), "\nbreak") || !strings.Contains(string(script), `"/quo\"te"`) {
		t.Errorf("%d files, %v, and the script:\n%s", written, err, script)
	}
	testenv.Must(t, files.Close())
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
