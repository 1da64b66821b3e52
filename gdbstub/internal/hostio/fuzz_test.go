package hostio

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// FuzzFilePackets takes each word for a vFile packet, with @ for a descriptor that is open.
// Every path is confined to an empty directory.
func FuzzFilePackets(f *testing.F) {
	f.Add("setfs:1 open:2f61,202,1a4 pwrite:@,0,}]b pread:@,ff,1 fstat:@ stat:61 lstat:2e2e readlink:61 close:@ close:1 unlink:2f61")
	f.Fuzz(func(t *testing.T, script string) {
		root, files := t.TempDir(), Files{}
		before := openDescriptors(t)
		for packet := range strings.SplitSeq(script, " ") {
			if open := slices.Sorted(maps.Keys(files.open)); len(open) > 0 {
				packet = strings.ReplaceAll(packet, "@", fmt.Sprintf("%x", open[0]))
			}
			files.root = root // whatever the last setfs chose
			var reply wire.Reply
			err := files.Serve(wire.NewArgs(packet, 0), reply.Reset(), func(int) (string, error) { return root, nil })
			if answered := reply.Len() > 0; answered != (err == nil) || err != nil && !errors.Is(err, wire.ErrMalformed) && !errors.Is(err, wire.ErrUnsupported) {
				t.Errorf("%q: a reply of %d bytes, and %v", packet, reply.Len(), err)
			}
		}
		if files.Close(); openDescriptors(t) != before {
			t.Error("a descriptor has leaked, or one of the server's was closed")
		}
	})
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}
