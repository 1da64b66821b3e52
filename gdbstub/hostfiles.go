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

func (f *hostFiles) hostIO(args *wire.Args) error {
	abilities := f.target.Abilities()
	if abilities.StandIns != nil {
		f.host.StandIns, f.archived.StandIns = abilities.StandIns.StandIn, abilities.StandIns.StandIn
	}
	if abilities.Archive != nil {
		return f.archived.Serve(args.Expect(":"), &f.out, abilities.Archive.Open)
	}
	return f.host.Serve(args.Expect(":"), &f.out, func(pid int) (string, error) { return abilities.Host.Root(ID(pid)) })
}
