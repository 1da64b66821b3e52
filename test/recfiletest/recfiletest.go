// Package recfiletest takes recordings apart and puts them together, for tests of what is in their sections.
package recfiletest

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"testing"

	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/testenv"
)

// Section is a section with its contents.
type Section struct {
	Kind   recfile.Kind
	Stream recfile.Stream
	Data   []byte
}

// Split returns the sections of a file.
func Split(t testing.TB, path string) (sections []Section) {
	t.Helper()
	contents, err := os.ReadFile(path)
	testenv.Must(t, err)
	file, err := recfile.Open(bytes.NewReader(contents), nil)
	testenv.Must(t, err)
	for _, s := range file.Sections {
		data, err := file.Read(s, s.Size)
		testenv.Must(t, err)
		sections = append(sections, Section{s.Kind, s.Stream, data})
	}
	return sections
}

// Join returns a file of some format with a block for each section. It follows docs/format.md, and shares no code with recfile.Writer.
func Join(version uint32, sections ...Section) []byte {
	file := binary.LittleEndian.AppendUint32([]byte("\x89BKSTEP\n"), version)
	for _, s := range sections {
		file = AppendBlock(file, s, 0, uint32(len(s.Data)))
	}
	return file
}

// AppendBlock appends a block that has the right checksums, whatever else it states.
func AppendBlock(file []byte, s Section, flags uint8, size uint32) []byte {
	table, order := crc32.MakeTable(crc32.Castagnoli), binary.LittleEndian
	header := []byte{byte(s.Kind), flags, 0, 0}
	for _, word := range []uint32{uint32(s.Stream), uint32(len(s.Data)), size, crc32.Checksum(s.Data, table)} {
		header = order.AppendUint32(header, word)
	}
	header = order.AppendUint32(header, crc32.Checksum(order.AppendUint64(bytes.Clone(header), uint64(len(file))), table))
	return append(append(file, header...), s.Data...)
}
