package recfile_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/recfiletest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func write(t testing.TB, sections ...[]byte) []byte {
	var out bytes.Buffer
	w := recfile.NewWriter(&out)
	for _, data := range sections {
		w.Add(recfile.Content, 1, func(e *recfile.Encoder) { *e = append(*e, data...) })
	}
	testenv.Must(t, w.Close())
	return out.Bytes()
}

// read returns all sections but the last of a closed file.
func read(contents []byte) (sections [][]byte, cutShort bool, err error) {
	file, err := recfile.Open(bytes.NewReader(contents), nil)
	if err != nil {
		return nil, false, err
	}
	for _, s := range file.Sections {
		data, err := file.Read(s, 3*recfile.MaxBlock)
		if err != nil {
			return nil, false, err
		}
		if s.Kind != recfile.Close {
			sections = append(sections, data)
		}
	}
	return sections, file.CutShort, nil
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

var small = [][]byte{noise(100), {}, bytes.Repeat([]byte("text "), 1000)}

func TestSectionsComeBack(t *testing.T) {
	want := append([][]byte{noise(recfile.MaxBlock), make([]byte, 2*recfile.MaxBlock+1)}, small...)
	file := write(t, want...)
	if got, cutShort, err := read(file); err != nil || cutShort || !slices.EqualFunc(got, want, bytes.Equal) {
		t.Errorf("got %d sections, cut short %v, %v", len(got), cutShort, err)
	}
	if len(file) > recfile.MaxBlock+4096 {
		t.Errorf("the file has %d bytes", len(file))
	}
}

func TestEveryPrefixOpensUpToItsLastWholeBlock(t *testing.T) {
	const headerSize = 12
	file, most := write(t, small...), 0
	for size := range len(file) {
		got, cutShort, err := read(file[:size])
		if (err != nil) != (size < headerSize) || err == nil && !cutShort || len(got) < most || !slices.EqualFunc(got, small[:len(got)], bytes.Equal) {
			t.Fatalf("%d bytes give %d sections, cut short %v, %v", size, len(got), cutShort, err)
		}
		most = len(got)
	}
	if most != len(small) {
		t.Errorf("got at most %d sections", most)
	}
	const closeSize = 24 // a crash can leave zeros in place of the last blocks
	if got, cutShort, err := read(append(file[:len(file)-closeSize], make([]byte, 4096)...)); len(got) != len(small) || !cutShort {
		t.Errorf("with a tail of zeros: %d sections, %v", len(got), err)
	}
}

func TestZerosFromAnySectorOnCutAFileShort(t *testing.T) {
	const sector = 512
	sections, random := make([][]byte, 200), rand.NewChaCha8([32]byte{})
	for i := range sections {
		sections[i] = make([]byte, 5*i+1)
		_, _ = random.Read(sections[i]) // never fails
	}
	file := write(t, sections...)
	for from := sector; from < len(file)-sector; from += sector {
		want, _, _ := read(file[:from])
		zeroed := bytes.Clone(file)
		clear(zeroed[from:])
		if got, cutShort, err := read(zeroed); len(got) < len(want) || !cutShort || err != nil {
			t.Fatalf("zeros from %d give %d sections of %d, cut short %v, %v", from, len(got), len(want), cutShort, err)
		}
		copy(zeroed[from+sector:], file[from+sector:])
		if _, _, err := read(zeroed); err == nil {
			t.Fatalf("a sector of zeros at %d is accepted", from)
		}
	}
}

func TestEveryFlippedBitIsRefused(t *testing.T) {
	file := write(t, small...)
	for bit := range 8 * len(file) {
		damaged := bytes.Clone(file)
		damaged[bit/8] ^= 1 << (bit % 8)
		_, _, err := read(damaged)
		if damage, ok := errors.AsType[*recfile.DamageError](err); err == nil || bit/8 >= 12 && (!ok || damage.Offset > int64(bit/8)) {
			t.Fatalf("a flip in byte %d gives %v", bit/8, err)
		}
	}
}

type failingWriter struct{ room int }

var errFull = errors.New("full")

func (w *failingWriter) Write(data []byte) (int, error) {
	if w.room -= len(data); w.room < 0 {
		return 0, errFull
	}
	return len(data), nil
}

func TestFailedWriterNeverBlocks(t *testing.T) {
	w := recfile.NewWriter(&failingWriter{1000})
	for range 1000 {
		w.Add(recfile.Content, 1, func(e *recfile.Encoder) { e.Bytes(small[0]) })
	}
	if err := w.Close(); !errors.Is(err, errFull) {
		t.Errorf("got %v", err)
	}
}

// FuzzRecordingBlocks reads its input as a file, and as one block whose checksums are right.
func FuzzRecordingBlocks(f *testing.F) {
	const headersSize, closeSize = 12 + 24, 24
	f.Add(write(f, small...), uint8(0), uint32(0))
	packed := write(f, small[2])
	f.Add(packed[headersSize:len(packed)-closeSize], uint8(1), uint32(len(small[2])))
	f.Add([]byte("\x04\x0ctext"), uint8(4), uint32(4)) // Snappy
	f.Fuzz(func(t *testing.T, data []byte, flags uint8, size uint32) {
		_, _, _ = read(data)
		file := recfiletest.AppendBlock(recfiletest.Join(recfile.Version), recfiletest.Section{Kind: recfile.Content, Data: data}, flags, size)
		if got, _, _ := read(file); len(got) > 0 && len(got[0]) != int(size) {
			t.Errorf("a block that states %d bytes gave %d", size, len(got[0]))
		}
	})
}
