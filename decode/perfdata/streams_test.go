package perfdata

import (
	"reflect"
	"testing"
)

func TestStreamedChunks(t *testing.T) {
	r := auxData{losses: []loss{{Stamp{TID: 1}, 18}, {Stamp{TID: 2}, 12}}}
	for _, c := range []struct {
		offset uint64
		data   string
	}{{0, "abcde\x00\x00\x00"}, {5, "fghijklmnopqrSTUVWXYZ012"}, {100, "far away"}} {
		r.chunks = append(r.chunks, chunk{tid: 1, cpu: Any, offset: c.offset, data: []byte(c.data)})
	}
	if got := r.join(&Sideband{}, false)[0].Pieces; !reflect.DeepEqual(got, [][]byte{[]byte("abcdefghijklmnopqr"), []byte("STUVWXYZ012"), []byte("far away")}) {
		t.Errorf("the pieces are %q", got)
	}
}
