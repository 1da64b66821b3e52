package ptdump

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// maxPiped bounds an input that has to be held in memory: 2 GiB, or what a 32-bit process can hold.
const maxPiped = min(2<<30, math.MaxInt/2+1)

// showFile shows raw packets or a perf.data.
func showFile(options *Options, _ *files, show showFunc) error {
	file, err := load(options)
	if err != nil {
		return err
	}
	if err := show(file, 1); err != nil {
		return err
	}
	if file.Lost > 0 && options.View != Packets {
		_, _ = fmt.Fprintf(options.Messages, "backstep: the kernel lost %d records, so some code or threads may be misnamed\n", file.Lost)
	}
	if file.Damage != nil {
		return fmt.Errorf("%s: %w; what precedes it is shown", options.Path, file.Damage)
	}
	return nil
}

// isRecording looks only at a regular file, since reading anything else would consume it.
func isRecording(path string) bool {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return beginsAsRecording(file)
}

func beginsAsRecording(r io.ReaderAt) bool {
	var header [12]byte
	if n, _ := r.ReadAt(header[:], 0); n < len(header) {
		return false
	}
	_, err := recfile.Open(bytes.NewReader(header[:]), func(int64) {})
	return !errors.Is(err, recfile.ErrForeign)
}

// load reads the trace. For a directory it fills in the options that name the kernel's files.
func load(options *Options) (*perfdata.File, error) {
	path := options.Path
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		kernel := filepath.Join(path, "kcore_dir")
		if _, err := os.Stat(kernel); err == nil {
			options.Kcore = cmp.Or(options.Kcore, filepath.Join(kernel, "kcore"))
			options.Kallsyms = cmp.Or(options.Kallsyms, filepath.Join(kernel, "kallsyms"))
		}
		path = filepath.Join(path, "data")
	}
	data, err := contents(path)
	if err != nil {
		return nil, err
	}
	if beginsAsRecording(bytes.NewReader(data)) {
		return nil, errors.New("a backstep recording cannot be decoded from standard input or a pipe; name its file")
	}
	file := &perfdata.File{Streams: []perfdata.Stream{{PID: perfdata.Any, TID: perfdata.Any, CPU: perfdata.Any, Pieces: [][]byte{data}}}}
	file.Config.UnknownFilters = !options.Unfiltered
	if perfdata.Is(data) {
		file, err = perfdata.Read(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	file.Config.CPU = cmp.Or(options.CPU, file.Config.CPU)
	if slices.ContainsFunc(piecesOf(file), hasPSB) {
		return file, nil
	}
	return nil, fmt.Errorf("%s has no PSB packet from offset 0 to its end at %#x: it is not Intel PT, or too short a piece of it", path, len(data))
}

func hasPSB(piece []byte) bool { return pt.NewPacketReader(piece, pt.CPU{}).Offset() < len(piece) }

func piecesOf(file *perfdata.File) (pieces [][]byte) {
	for _, stream := range file.Streams {
		pieces = append(pieces, stream.Pieces...)
	}
	return pieces
}

// contents returns a file's bytes, which stay valid until the process ends.
func contents(path string) (data []byte, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		if data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE); err == nil {
			return data, nil
		}
	} else if err == nil && info.Mode()&os.ModeDevice != 0 {
		return nil, fmt.Errorf("%s is a device; give a file or a pipe", file.Name())
	}
	data, err = io.ReadAll(io.LimitReader(file, maxPiped+1))
	if len(data) > maxPiped {
		return nil, fmt.Errorf("%s gives more than %d GiB through a pipe; save it to a file first", file.Name(), maxPiped>>30)
	}
	return data, err
}
