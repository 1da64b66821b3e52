package gdbstub

import (
	"github.com/backstep-dev/backstep/gdbstub/internal/hostio"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// hostFiles are the files that the client has open: the server's, or else those of the target's archive.
type hostFiles struct {
	*link
	host     hostio.Files
	archived hostio.Archive
}

func (f *hostFiles) register(t *table) { t.add("vFile", hasFiles, f.hostIO) }

func (f *hostFiles) hostIO(args *wire.Args) (err error) {
	root := func(pid int) (string, error) { return f.target.Abilities().Host.Root(ID(pid)) }
	var known bool
	if archive := f.target.Abilities().Archive; archive != nil {
		known, err = f.archived.Serve(args.Expect(":"), &f.out, archive.Open)
	} else {
		known, err = f.host.Serve(args.Expect(":"), &f.out, root)
	}
	if !known {
		return errUnsupported
	}
	return err
}
