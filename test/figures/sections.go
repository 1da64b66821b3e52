package main

// section is one table of the page, where the method is described.
type section struct {
	name       string
	benchmarks []benchmark
	// subject heads the rows' labels.
	subject string
	columns []column
	// mean, unless empty, is the unit of which a last row gives the geometric mean.
	mean string
	// tools are those whose versions matter.
	tools []string
	// onRequest marks a section that is too slow to run with the rest.
	onRequest bool
}

type benchmark struct {
	pkg, name string
	rounds    int
	// label is for a benchmark that has no sub-benchmarks.
	label string
}

type column struct{ unit, heading string }

const here = "./test/figures"

var slowdownColumns = []column{{"native-ms", "Native, ms"}, {"recorded-ms", "Recorded, ms"}, {"x-native", "Times native"}}

var besideValgrind = append(slowdownColumns[:3:3], column{"valgrind-x-native", "valgrind, times native"})

var sections = []section{
	{
		name: "computing", benchmarks: []benchmark{{here, "Computing", 3, ""}},
		subject: "Program", columns: besideValgrind, mean: "x-native", tools: []string{"valgrind", "gzip", "sqlite3", "lua", "python3", "gcc"},
	},
	{
		name: "system-calls", benchmarks: []benchmark{{here, "SystemCalls", 3, ""}},
		subject: "Program", columns: besideValgrind, tools: []string{"valgrind"},
	},
	{
		name: "cold-start", benchmarks: []benchmark{{here, "ColdStart", 9, ""}},
		subject: "Program", columns: besideValgrind, tools: []string{"valgrind", "python3", "gcc"},
	},
	{
		name: "assorted", benchmarks: []benchmark{{"./recorder/full", "Slowdown", 2, ""}, {"./recorder/full", "Redis", 2, "redis-server under redis-benchmark"}},
		subject: "Program", columns: []column{slowdownColumns[0], slowdownColumns[2]}, tools: []string{"node", "redis"},
	},
	{
		name: "to-file", benchmarks: []benchmark{{here, "ToFile", 5, ""}}, mean: "x-memory",
		subject: "Program", columns: []column{{"memory-ms", "In memory, ms"}, {"file-ms", "To a file, ms"}, {"MiB", "The file, MiB"}, {"x-memory", "Times as long"}},
	},
	{
		name: "test-suites", benchmarks: []benchmark{{here, "TestSuites", 5, ""}},
		subject: "Command", columns: slowdownColumns,
	},
	{
		name: "two-children", benchmarks: []benchmark{{here, "TwoChildren", 3, "Children that only compute"}},
		subject: "Recording", columns: []column{{"one-ms", "One, ms"}, {"two-ms", "Two, ms"}, {"x-one", "Times one"}},
	},
	{
		name: "going-back", benchmarks: []benchmark{{here, "GoingBack", 3, ""}},
		subject: "Going back", columns: []column{{"back-ms", "ms"}, {"forwards-ms", "The run, ms"}, {"back/forwards", "Times the run"}},
	},
	{
		name: "first-step", benchmarks: []benchmark{{here, "FirstStep", 1, ""}},
		subject: "Cores", columns: []column{{"back-ms", "One step back, ms"}, {"forwards-ms", "The run, ms"}, {"back/forwards", "Times the run"}},
	},
	{
		name: "explain", benchmarks: []benchmark{{here, "Explain", 1, ""}},
		subject: "Work", columns: []column{{"recording-ms", "The recording, ms"}, {"explain-ms", "`explain`, ms"}, {"x-recording", "Times the recording"}, {"peak-MiB", "Most memory, MiB"}},
	},
	{
		name: "long-recording", benchmarks: []benchmark{{"./recorder/full", "LongRecording", 1, "5 minutes within 256 MiB"}}, onRequest: true,
		subject: "Recording", columns: []column{{"peak-MiB", "Most memory, MiB"}, {"early-ms", "A step back after 30 s, ms"}, {"late/early", "Times that, at the end"}},
	},
	{
		name: "record-full", benchmarks: []benchmark{{here, "BesideRecordFull", 3, ""}}, tools: []string{"gdb"},
		subject: "Command", columns: []column{{"gdb-calls/s", "`record full`, calls a second"}, {"calls/s", "backstep, calls a second"}, {"x-gdb", "Times as fast"}},
	},
	{
		name: "stub", benchmarks: []benchmark{{here, "Stub", 5, ""}}, tools: []string{"gdbserver"},
		subject: "Work", columns: []column{{"gdbserver/s", "gdbserver, a second"}, {"off-x-gdbserver", "Times as fast, not recording"}, {"recording-x-gdbserver", "Times as fast, recording"}},
	},
	{
		name: "attach", tools: []string{"gdbserver"},
		benchmarks: []benchmark{{"./inferior/native", "Attach", 5, "To the first stop reply"}, {"./test/stubtest", "Attach", 5, "Listing the threads and detaching too"}},
		subject:    "Attaching to 1,000 threads", columns: []column{{"x-gdbserver", "Times as fast as gdbserver"}, {"MiB", "Memory, MiB"}},
	},
	{
		name: "trace", benchmarks: []benchmark{{"./trace", "PrintOneValue", 1, ""}}, tools: []string{"bpftrace", "gdb"},
		subject: "Tracer", columns: []column{{"hits/s", "Hits a second"}, {"x-bpftrace", "Times bpftrace"}, {"x-gdb", "Times gdb"}, {"calls", "Calls"}, {"lost", "Lost"}},
	},
	{
		name: "trace-pause", benchmarks: []benchmark{{"./trace", "AttachPause", 3, ""}}, tools: []string{"gdb"},
		subject: "Tracer", columns: []column{{"pause-ms", "Longest pause, ms"}},
	},
	{
		name: "trace-from", benchmarks: []benchmark{{"./trace", "FromRecording", 2, ""}},
		subject: "Written at each hit", columns: []column{{"hits/s", "Hits a second"}},
	},
	{
		name: "pt-decoding", benchmarks: []benchmark{{"./decode/pt", "BesideLibipt", 2, ""}}, tools: []string{"libipt"},
		subject: "Trace, layer", columns: []column{{"Minstructions/s", "Million instructions a second"}, {"Mpackets/s", "Million packets a second"}, {"x-libipt", "Times libipt"}},
	},
	{
		name: "pt-first-step", benchmarks: []benchmark{{"./recorder/pt", "FirstStepBack", 2, ""}},
		subject: "Program", columns: []column{
			{"recording-ms", "The recording, ms"}, {"step-ms", "The step, ms"}, {"x-recording", "Times the recording"},
			{"x-recording-cpu", "Likewise, in CPU time"}, {"whole-x-recording", "Indexing it all, times the recording"},
		},
	},
	{
		name: "pt-values", benchmarks: []benchmark{{"./recorder/pt", "ValuesShown", 1, ""}},
		subject: "Shown, %", columns: []column{{"%rsp", "rsp"}, {"%rbp", "rbp"}, {"%others", "The other 14 registers"}, {"%stack", "256 bytes above rsp"}},
	},
}
