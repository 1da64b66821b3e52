package editors_test

import (
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

const outputScript = `
	output => ^1@\d+:0x\w+ +\| total  0\n.*total  4\n\S+ +\| -{300}end\\x1b\n\S+ +! in pieces\n$
	output l  [12] => ^[^\n]*total  1\n[^\n]*total  2\n$
	output hidden => no line of the history's output matches "hidden"
	output row => ^9$
	output/x row + 1 => ^0xa$
	output place => ^\(int \*\) 0x\w+ <row>$
	goto-output => expected a regular expression
	goto-output ( => missing closing
	goto-output hidden => no line
	goto-output ^in => in pieces
	print row => = 5
	goto-output pieces
	print row => = 9
	goto-output total  -\d => total  -1.*write
	print row => = 3
	undo
	print row => = 9
	undo
	undo => done`

func TestOutputOfALiveHistory(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		program := testenv.Compile(t, "testdata/chatter.c")
		d := testenv.StartGDB(t, gdb, "-x", script(t), program)
		d.Do("target remote " + testenv.StartStub(t, nil, program).Address)
		d.Script("break done\ncontinue" + outputScript + `
			goto-output l  2
			continue => Continuing.\n\(replayed\) total  2\n.*total  4\n\(replayed\) -{300}end\\x1b\n\(replayed\) in pieces\n
			goto-output l  2
			monitor echo off
			continue => Continuing.\s+Breakpoint`)
	})
}

func TestOutputOfARecording(t *testing.T) {
	t.Parallel()
	program, path := testenv.Compile(t, "testdata/chatter.c"), filepath.Join(t.TempDir(), "run.rec")
	testenv.Start(t, testenv.Backstep(t), "record", "-o", path, "--", program).ExpectExit(0)
	d := testenv.StartGDB(t, testenv.GDB(t), "-x", script(t), program)
	d.Do("target remote | " + testenv.Backstep(t) + " replay - " + path)
	d.Script(`break done
		continue => \ntotal  0\ntotal  1\ntotal  2\ntotal  -1\ntotal  4\n-{300}end\\x1b\nin pieces\n` + outputScript + `
		goto-output ^in
		stepi => ^in \n`)
}
