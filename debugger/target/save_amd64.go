package target

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// historySaver is `monitor save`.
type historySaver struct {
	table   *processTable
	journal *kernel.Journal // or nil
	ending  func() bool     // or nil
}

func offerSave(abilities *gdbstub.Abilities, r *recording, journal *kernel.Journal) {
	abilities.Monitor = append(abilities.Monitor, gdbstub.MonitorCommand{
		Name: "save", Usage: "FILE", Help: "write the history as a recording, for `backstep debug --from`",
		Run: historySaver{r.table, journal, r.config.Ending}.run,
	})
}

func (s historySaver) run(out io.Writer, current gdbstub.Thread, args []string) error {
	var speaking sync.Mutex // sources are copied on another goroutine
	say := func(text string) {
		speaking.Lock()
		defer speaking.Unlock()
		_, _ = fmt.Fprintln(out, printable.Escape(text)) // the reply will fail too
	}
	return forHistory(s.table, func(p *process, args []string) (string, error) { return s.save(p, args, say) })(out, current, args)
}

func (s historySaver) save(p *process, args []string, say func(string)) (string, error) {
	path := strings.Join(args, " ")
	if unquoted, err := strconv.Unquote(path); err == nil && path[0] == '"' {
		path = unquoted
	}
	if path == "" {
		return "", errors.New("name the file to write, as in `monitor save run.rec`")
	}
	exporter, ok := p.underlying().(full.Exporter)
	if !ok {
		return "", errors.New("a history from Intel PT has too little for a recording: `monitor save-pt` writes its packets")
	}
	export, err := exporter.Export()
	if err != nil {
		return "", err
	}
	if p.controlFlow() == nil { // whose positions are its own
		export.Bookmarks = p.recording.bookmarks
	}
	export.Notify = say
	file, err := output.Open(path, output.Options{
		Inputs: output.Inputs{Program: p.executable, Process: p.PID}, Whole: true, StdoutInUse: true, Ending: s.ending,
	})
	if err != nil {
		return "", err
	}
	if err := s.write(export, file); err != nil {
		return "", errors.Join(fmt.Errorf("cannot write %s: %w", path, err), file.Discard())
	}
	if err := file.Close(true); err != nil {
		return "", err
	}
	return printable.Escape(fmt.Sprintf("Saved the history. `backstep debug --from %s` replays it.", ptrace.Quote(path))), nil
}

func (s historySaver) write(export *full.Export, file *output.File) error {
	const interval = 2 * time.Second
	writer, told := recfile.NewWriter(file), time.Now()
	saver := full.NewSaver(writer, recorder.EmbedSources, export.Notify)
	export.Progress = func(share float64) {
		if time.Since(told) < interval {
			return
		}
		told = time.Now()
		export.Notify(fmt.Sprintf("saving: %.0f%%", 100*share))
		if s.ending != nil && s.ending() {
			writer.Fail(errors.New("backstep is ending"))
		}
	}
	if err := export.Save(saver); err != nil {
		writer.Fail(err)
	}
	saver.Finish()
	s.journal.SaveKept(writer)
	if err := writer.Close(); err != nil {
		return err
	}
	return file.Flush()
}
