package unpack

import (
	"bytes"
	"cmp"
	"io"
	"slices"
	"strconv"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
)

// unpackSplitUnits writes a binary's .dwo files if any is not as it was. gdb looks no further than a rebuilt one
// in the compiler's directory, so the copy of the binary that it reads gets other names for them.
func (f *Files) unpackSplitUnits(binary recorder.Binary) (failure error) {
	units := slices.DeleteFunc(slices.Clone(binary.Companions), func(c recorder.Companion) bool { return c.Kind != symbols.SplitUnit || c.Contents == nil })
	if !slices.ContainsFunc(units, func(c recorder.Companion) bool { return compare(c, c.Path) != same }) {
		return nil
	}
	strings, offset := symbols.DebugStrings(binary.Contents)
	uses, renamed := map[string]int{}, map[string]string{}
	for _, c := range units {
		uses[c.Name]++
	}
	for _, c := range units {
		name := c.Name
		f.splits++
		if short := "@" + strconv.FormatInt(int64(f.splits), 36); strings != nil && uses[name] == 1 && len(short) <= len(name) {
			renamed[name], name = short, short
		}
		failure = cmp.Or(failure, f.write(within(debugTree, name), c.Contents))
	}
	if len(renamed) > 0 {
		rename(strings, renamed)
		f.patched[binary.Inode] = io.NewSectionReader(overlay{binary.Contents, strings, offset}, 0, binary.Contents.Size())
	}
	return failure
}

// rename changes strings in place. The linker may have made one the tail of another.
func rename(strings []byte, renamed map[string]string) {
	const longestPath = 4096
	for text := range bytes.SplitAfterSeq(strings, []byte{0}) {
		old, isName := bytes.CutSuffix(text, []byte{0})
		if !isName || len(old) > longestPath || !bytes.HasSuffix(old, []byte(".dwo")) {
			continue
		}
		name := string(old)
		for start := len(name) - 1; start >= 0; start-- {
			if short, ok := renamed[name[start:]]; ok {
				copy(text[start:], short+"\x00")
			}
		}
	}
}

// overlay is a file with other bytes at an offset.
type overlay struct {
	file   io.ReaderAt
	data   []byte
	offset int64
}

func (o overlay) ReadAt(buffer []byte, offset int64) (int, error) {
	n, err := o.file.ReadAt(buffer, offset)
	if from, to := max(offset, o.offset), min(offset+int64(n), o.offset+int64(len(o.data))); from < to {
		copy(buffer[from-offset:to-offset], o.data[from-o.offset:])
	}
	return n, err
}
