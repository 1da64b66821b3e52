//go:build !amd64

package target

import (
	"errors"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/trace/kernel"
)

var errNoRecorder = errors.New("the recorders need an x86-64 machine")

type translations struct{}

func (*translations) Save() {}

func checkPT(PTOptions) error                              { return errNoRecorder }
func trustPT() error                                       { return errNoRecorder }
func offerPT(*gdbstub.Abilities, *recording, kernelEvents) {}
func (recorders) startFull(*process) error                 { return errNoRecorder }
func (recorders) startPT(*process) error                   { return errNoRecorder }

func offerSave(*gdbstub.Abilities, *recording, *kernel.Journal) {}

func offerOrigins(*gdbstub.Abilities, *recording) {}
