package origin

import (
	"crypto/sha256"
	"io"
	"os"
	"path"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// sources has the text of a part's source files, but for those that have been edited since the program was built.
type sources struct {
	run   parts.Run // nil for a live history
	lines map[string][]string
}

// line returns "" if the text is not known. The file is a source of binary.
func (s *sources) line(binary, file string, line int) string {
	lines, known := s.lines[file]
	if !known {
		if s.lines == nil {
			s.lines = map[string][]string{}
		}
		lines = strings.Split(string(s.read(binary, path.Clean(file))), "\n")
		s.lines[file] = lines
	}
	if line < 1 || line > len(lines) {
		return ""
	}
	return strings.Join(strings.Fields(lines[line-1]), " ")
}

func (s *sources) read(binary, file string) []byte {
	if s.run == nil {
		built, builtErr := os.Stat(binary)
		edited, err := os.Stat(file)
		if builtErr != nil || err != nil || edited.ModTime().After(built.ModTime()) {
			return nil
		}
		return readSource(file)
	}
	binaries, _ := s.run.Binaries() // then there is no text
	for _, b := range binaries {
		for _, kept := range b.Companions {
			if b.Name == binary && kept.Kind == symbols.Source && kept.Name == file && !kept.Newer {
				return readKept(kept)
			}
		}
	}
	return nil
}

func readKept(kept recorder.Companion) []byte {
	if kept.Contents != nil {
		text, _ := io.ReadAll(io.NewSectionReader(kept.Contents, 0, min(kept.Size, recorder.MaxSource))) // its first lines are still true
		return text
	}
	if text := readSource(kept.Name); sha256.Sum256(text) == kept.Hash {
		return text
	}
	return nil
}

func readSource(name string) []byte {
	file := symbols.OpenRegular(name)
	if file == nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.LimitReader(file, recorder.MaxSource)) // its first lines are still true
	return text
}
