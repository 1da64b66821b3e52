package dap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/debugger/target"
)

// debuggee is what a configuration has started: nothing for a remote target. A nil one does nothing.
type debuggee struct {
	stub    *frontend.Stub
	streams []*stream
	opened  []io.Closer
}

// start leaves what it has opened to Close, even if it fails.
func (d *debuggee) start(ctx context.Context, s *session, c *configuration) error {
	config, err := s.Stub(c.Options)
	if err != nil {
		return fmt.Errorf(`"options": %w`, err)
	}
	if err := c.apply(&config); err != nil {
		return err
	}
	config.Target.Warnings, config.Server.Output = s.client, s.client
	if err := d.redirect(ctx, s, &config.Target, c); err != nil {
		return err
	}
	d.stub, err = frontend.Serve(ctx, config, s.dir)
	if err == nil {
		d.opened = append(d.opened, d.stub)
	}
	return err
}

// redirect keeps every program that the stub launches away from our own input and output, which are the IDE's.
func (d *debuggee) redirect(ctx context.Context, s *session, to *target.Config, c *configuration) (err error) {
	to.Stdin, err = os.Open(cmp.Or(c.path(c.Stdin), os.DevNull))
	if err != nil {
		return fmt.Errorf(`"stdin": %w`, err)
	}
	d.opened = append(d.opened, to.Stdin)
	kind := terminalKinds[c.Console]
	switch {
	case kind == "" || !c.launches():
		return d.openStreams(s.client, to)
	case !s.hasTerminals:
		s.client.show("console", `This client cannot open a terminal, so the program cannot be typed at. "stdin" can name a file for it to read.`+"\n")
		return d.openStreams(s.client, to)
	}
	terminal, err := openTerminal(ctx, s.client, s.requests, kind, c)
	if err != nil {
		return fmt.Errorf(`cannot open a terminal: %w. "console": "internalConsole" does without one`, err)
	}
	d.opened = append(d.opened, terminal)
	to.Stdout, to.Stderr, to.NewSession = terminal.device, terminal.device, true
	if c.Stdin == "" {
		to.Stdin = terminal.device
	}
	return nil
}

func (d *debuggee) openStreams(client *client, to *target.Config) error {
	for _, category := range []string{"stdout", "stderr"} {
		output, err := openStream(client, category)
		if err != nil {
			return err
		}
		d.streams = append(d.streams, output)
		d.opened = append(d.opened, output)
	}
	to.Stdout, to.Stderr = d.streams[0].their, d.streams[1].their
	return nil
}

func (d *debuggee) isLocal() bool { return d != nil && d.stub != nil }

// flush sends the program's output, which must come before the news of its stop.
func (d *debuggee) flush() {
	if d != nil {
		for _, output := range d.streams {
			output.flush()
		}
	}
}

// Close kills what was launched, and detaches from what was attached to.
func (d *debuggee) Close() (err error) {
	if d != nil {
		for _, closer := range slices.Backward(d.opened) {
			err = errors.Join(err, closer.Close())
		}
	}
	return err
}
