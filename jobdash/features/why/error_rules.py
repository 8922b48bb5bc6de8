"""The table of rules that recognise error lines in logs. A line gets the first rule that matches.

To add a rule, put a row in RULES above the more general ones, with a sample as the tool prints it.
A test checks that each sample matches its own rule first. Before a line is matched, its indent, MPI
rank prefix, timestamp and box are removed, and each number but 0 is replaced by 1.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property


class Rank(IntEnum):
    """How likely a line is to be the root cause of a failure. The highest rank wins."""

    NOISE = 0
    """The line only looks like an error, or is part of another error's report."""
    ECHO = 1
    """The line only reports that something else failed."""
    WEAK = 2
    """The line has a word of trouble, which counts only among a failed job's last words."""
    HINT = 3
    """The line suggests a problem, which the program may have survived."""
    STEP = 4
    """The line is a workflow manager's report of which step failed."""
    ERROR = 5
    SIGNAL = 6
    FATAL = 7
    """A runtime's or program's own message as it dies, such as an uncaught exception."""


@dataclass(frozen=True)
class Rule:
    """A regular expression for a log line, and how likely a match is to be the root cause."""

    rank: Rank
    pattern: str
    sample: str
    """Example output. `pattern` matches its first line, or its last line if `above` is set."""
    detail: str | None = None
    """A pattern for the lines after the error line. The last match is added to the message."""
    below: bool = False
    """Whether the error message always continues on the next line, even with no trailing colon."""
    above: bool = False
    """Whether the message is on the line before the one that matches."""
    frame: bool = False
    """Whether the line is a part of a report that never gives the reason, such as a stack frame."""
    raised: bool = False
    """Whether this rule keeps its `rank` when it matches the last line of a Python traceback.

    Otherwise that line ranks FATAL, or HINT if the exception was caught. ECHO rules always keep it.
    """

    @cached_property  # Compiling all rules at import would add over 10 ms to a command's start.
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    def is_detail(self, line: str) -> bool:
        return bool(self.detail and re.search(self.detail, line))


NOISE, ECHO, WEAK, HINT, STEP, ERROR, SIGNAL, FATAL = Rank

EXCEPTION = r"[\w.$:]{0,120}[A-Za-z](?:Error|Exception|Interrupt)"
_SIGNALS = (
    "Segmentation fault|Bus error|Illegal instruction|Floating point exception|Killed"
    "|File size limit exceeded|CPU time limit exceeded|Trace/breakpoint trap|Bad system call"
)
# The C library's error messages, and similar ones.
_SYSTEM = (
    "no such file|permission denied|no space left|quota exceeded|cannot allocate|out of memory"
    "|read-only file system|input/output error|stale (?:nfs )?file handle|too many open files"
    "|argument list too long|exec format error|operation not permitted|is a directory"
    "|not a directory|file too large|command not found|text file busy|insufficient (?:virtual )?mem"
    "|(?:not enough|failed to allocate|unable to allocate|could not allocate) .{0,40}memory"
    "|memory exhausted|bad_alloc|malloc failed|allocation failed|temporarily unavailable"
)
_NON_ERROR_WORD = r"(?:(?!\S*(?:ERROR|[Ee]rror|FATAL|E::))\S+ +)"
_R_DETAIL = r"^! |^cannot (?:open|create) |^(?:namespace|there is no package|unable to load)|cannot open shared"

# ruff: noqa: E501
# fmt: off
NORMAL_ENDING = re.compile(
    r"^Normal termination|TERMINATED NORMALLY|\bNORMAL TERMINATION|SUCCESS COMPLETE"
    r"|PROGRAM ENDED AT|Have a nice day|^Total wall time:|^General timing and accounting")
"""A program's own line at a normal end. A script's "done" is left out: it follows failures too."""
WORKAROUND = re.compile(r"(?i)(?<!not )\b(?:continuing without|falling back|will fall back|using \w+ instead)\b")
"""A program's notice that it does without whatever has just failed."""
INSTABILITY = re.compile(
    r"(?i)number of steps exceeded|convergence not achieved|(?:failed to|did not) converge|exceeded \w*cfl"
    r"|LINCS warning|can not be settled|vlimit exceeded|not hermitian|criterion not met")
"""Numerical trouble, which may be reported long before the crash that it leads to."""
EPILOGUE = re.compile(
    r"(?i)^[#* ]*(?:(?:job|slurm|pbs|cpu|mem|node|core|cluster|user|state|wall|elapsed|end|start"
    r"|submit|partition|account|exit|max|resource|queue|total)[\w /()-]{0,30}[:=]|.{0,30}epilog"
    r"|[-=]{3,} (?:job|slurm) |.{0,30}\b(?:cpu|wall|elapsed)(?:[ _-]?(?:time|clock)|=)"
    r"|(?:job|script) (?:\S+ )?(?:finished|ended|complete|done|stat|summary)|(?:finished|ended|done)\b"
    r"|(?:real|user|sys)\s+\d|\w{3} \w{3} +\d+ \d\d:\d\d:\d\d [\w +]{4,10}$)")
"""A line of the summary that a script or a cluster prints after the program, however that ended."""
JOB_CANCELLED = re.compile(r"error: +\*\*\* JOB .{1,200} CANCELLED AT .*")

SIGNAL_HANDLERS = {"sigfpe": "Floating point exception", "sigsegv": "Segmentation fault"}
STACK = Rule(HINT, r"^#0 +(?:0x|\S+\(|\S+::)", "#0  0x7f4d220232ba in solve", frame=True)
HANDLER = Rule(SIGNAL, rf"^#1 .*(?i:{'|'.join(SIGNAL_HANDLERS)})\S*(?i:handler)",
               "#1  Foam::sigFpe::sigHandler", frame=True)
# This includes the rows of VASP's drawn ERROR, but for those that its own rule matches.
BORDER = Rule(NOISE, r"^[-=*_%!~^\"|+#$/\\()<> ]{3,}$|^(?!EEEEEEE)[ERO# ]{20,}$", "-----", frame=True)
STEP_FAILED = Rule(ECHO, r"(?i)^(?:\W?(?:error|fatal)\W{1,3})?(?:[\w.-]+ ){0,4}(?:failed|exited|aborted)"
                   r"(?:[.!]*$| (?:with|at|on|\()(?: ?(?:an?|exit|error|return|non-?zero))*"
                   r" ?(?:code|status|line|rc|exit)\b)|^\W?error\W* (?:on|at) line [01]+\W*(?:exit.*)?$",
                   "ERROR: step 2 failed with exit code 1")
USAGE = Rule(HINT, r"(?i)^usage(?::?$|: +[a-z./])", "Usage: align [options] READS")

RULES = (
    # Parts of an error report, such as stack frames.
    Rule(FATAL, r"^# +(?:SIG[A-Z]+ \(|There is insufficient memory)",
         "# There is insufficient memory for the Java Runtime Environment to continue."),
    # Quantum ESPRESSO's file library, whose reports would pass for comments.
    Rule(FATAL, r"^# ERROR IN: iotk_", "# ERROR IN: iotk_scan (iotk_scan.f90:9)\n# Tag not found",
         detail=r"^# (?!CVS|ERROR|FROM|UNRECOV)[A-Za-z]"),
    BORDER,
    STACK,
    HANDLER,
    Rule(NOISE, r"^jobdash: retry", "jobdash: retry 1 of 2"),
    Rule(NOISE, r"^(?:>|\+{1,9}|#|\$|//)(?: |$)", "> # standard error of each"),
    Rule(NOISE, r"^(?:at \S+(?:\(| \(| line |$)|from \S+:1|File \"|\.\.\. 1 more|raise |throw )",
         "at Sim.load(Sim.java:4)", frame=True),
    Rule(NOISE, r"^(?:#|frame #|\[ ?)?[01]+[]:.]? +(?:0x|/|[├└│]|\S+\(|\S+::)|^[01]+ +\| |^[│╭╰]"
         r"|^#1 |^\S+ +[01A-F]{5,} +\S+ +(?:Unknown|1) +\S+$|^/\S+\[0x\w+\]$"
         r"|^(?:Signal code|Failing at address):|^From (?:function )?\S.*\(|^in file \S+ at line 1",
         "#1  0x7f4d220232ba in ???", frame=True),
    Rule(NOISE, r"^Calls: |^(?:Stack|Back)trace:|^Image +PC |^Call ?Stack"
         r"|^[\w =-]{0,20}(?i:(?:calling|trace) stack|stack (?:frames|traceback))[ :=1-]*$"
         r"|^=+ backtrace|^stack (?:back)?trace|^Current thread|^Extension modules|^Last (?:input|comm)",
         "Calls: read.csv -> read.table", frame=True),
    Rule(NOISE, r"^(?:During handling of|The above exception|In addition: |Caused by(?: error|:$))"
         r"|RemoteTraceback|^Exception (?:ignored|in [Tt]hread [^\"])|^Process \S+:$"
         r"|^error: called from|^Errors may have|^Error in sys.excepthook",
         "error: called from", raised=True),
    Rule(NOISE, r"(?i)check log file|^(?:error_file|traceback|exitcode) +:|help / error messages"
         r"|^(?:note|hint|help|tip): (?! *1 namelist)|^Failures:|NO_OTHER_FAIL|^Root Cause|^Command error:"
         r"|errors might be asynch|^For (?:more information|further details|debugging)"
         r"|^please (?:submit|report|file) |^website at |^Set the environment var|sent help message|^(?:Job )?Stat(?:e|us) *:"
         r"|^srun: (?:forcing|Complete|launch|got |Received)"
         r"|^ABORT: (?:[Cc]anu |Don't panic|Try restarting|Disk space available)",
         "log: logs/a.txt (check log file(s) for error details)", frame=True),

    # Warnings, and other lines that only look like errors.
    Rule(NOISE, r"Unable to register cu\w+ factory|cannot be preloaded|Could not load dynamic lib"
         r"|TF-TRT|no version information available|cannot set terminal process|no job control"
         r"|cannot change locale|Setting locale failed|^tput: |^stty: |failed call to cuInit"
         r"|error importing function definition|Unable to find reachable|^(?:libGL|Fontconfig) error"
         r"|^Unloading the cpe module"
         r"|^s\S+: error: (?:_is_a_lwp|_cgroup_procs|task/cgroup: unable to add|WARNING|\w[\w ]{0,20} TMPDIR)",
         "E external/xla/cuda_fft.cc:477] Unable to register cuFFT factory"),
    Rule(NOISE, r"\b(?:PASSED|XFAIL|SKIPPED)\b|\.\.\. ?(?:ok|no|yes)$|^checking (?:for|whether|if)"
         r"|^-- (?:Looking|Performing|Check|Could NOT)|^(?:gcc|g\+\+|cc|gfortran|mpi\w+|nvcc) -",
         "test_m.py::test_raises_ValueError PASSED"),
    Rule(NOISE, rf"^{_NON_ERROR_WORD}{{0,3}}\W?(?:WARN(?:ING)?|INFO|DEBUG|NOTE)\b|^{_NON_ERROR_WORD}{{0,2}}\w*[Ww]arning\b"
         r"|^\[[WMI]::|^[WI][01]+ [01]+:|\"(?:level|levelname|severity)\": ?\"(?i:info|warn|debug)",
         "a.py:3: ConvergenceWarning: lbfgs failed to converge"),
    Rule(NOISE, r"^(?:1: )?In [\w.:]+\(.{0,300} :(?: |$)",
         "In checkConv(opt) :\n  Model failed to converge", below=True),
    Rule(NOISE, r"(?i)(?<!not )\b(?:retrying|will retry|trying again|falling back|ignor(?:ed|ing)"
         r"|skipping|continuing|non-?fatal|using \w+ instead|defaulting to|will fall back|use default"
         r"|(?:exit|end)(?:ed|ing) (?:success|grace)fully|not an error|error evaluating the log probability)\b",
         "Connection error, retrying in 5 s"),

    # Launchers, workflow managers and build tools, which mostly report another's failure.
    Rule(SIGNAL, rf"^srun: error: .*: (?!Killed)(?:{_SIGNALS})"
         r"|(?:noticed that|EXIT STRING|KILLED BY SIGNAL).*(?:Segmentation|Bus error|Illegal|Floating)",
         "srun: error: node1: task 0: Segmentation fault"),
    Rule(SIGNAL, rf"^signal 1 \((?:{_SIGNALS})|noticed that.*signal 1 \(Killed"
         r"|(?:died with <Signals.|Signal 1 \()SIG(?:SEGV|BUS|ILL|FPE)",
         "signal 11 (Segmentation fault)."),
    Rule(HINT, r"rank [01] died from signal 1 and dumped|terminated with signal 1 at PC=",
         "n1: rank 3 died from signal 11 and dumped core"),
    Rule(FATAL, r"(?i)error: .*(?:oom.kill|exceeded (?:job )?memory limit|: Out Of Memory)",
         "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch."),
    Rule(ECHO, r"^srun: (?:error: .*: tasks? [01]|Job step aborted|Terminating|Force Term"
         r"|error: Timed out|First task|Step\S+ tasks? )|error: +\*\*\* (?:JOB|STEP) |error: .*(?:pmix|PMI)"
         r"|forrtl: error \(1\): process (?:killed|interr)"
         r"|^Killed by signal|^Error: software termination|^Signal: (?:Abort|Term)|ORTE_ERROR_LOG"
         r"|^MPT(?: ERROR)?: |signal (?:number )?1 Terminate|^(?:FOAM|G1Exception:) .*(?i:exiting|aborting)"
         r"|^fatal: caught signal Terminated|^error: ignoring const \w+_exception",
         "srun: error: node1: task 0: Exited with exit code 1"),
    Rule(FATAL, r"execvp error", "[proxy:0:0@n1] HYD_spawn (spawn.c:145): execvp error on file vasp_std"),
    Rule(ECHO, r"MPI_A(?:BORT|bort)|^(?:mpirun|mpiexec|prterun|orterun)\S* (?:noticed|detected|has)"
         r"|aborting job:?$|endrun called with|^ddikick|^DDI Process|Unknown error submitted to"
         r"|^Primary job +terminated|APPLICATION TERMINATED|^signal 1 \("
         r"|non-zero exit code|^\[(?:proxy|mpiexec)[:@]|\*\*\* (?:Process rec|End of error)",
         "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD"),
    Rule(ECHO, r"BAD TERMINATION", "= BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n= EXIT CODE: 9",
         detail=r"KILLED BY SIGNAL|EXIT CODE"),
    Rule(FATAL, r"^There are not enough slots|^All nodes which are allocated|^A request was made to bind"
         r"|have been direct launched|^An ORTE daemon has unexp|^ORTE was unable"
         r"|(?:run|exec) was unable to (?:launch|find)",
         "prterun was unable to launch the specified application as it could not access\n"
         "or execute an executable:\nExecutable: ./solver", detail=r"^Executable: ", below=True),
    Rule(ECHO, r"CalledProcessError|ChildFailedError|Process(?:Raised|Exited)Exception|RayTaskError"
         r"|SignalException|failed \(exitcode|closing signal|^\S+ FAILED$|Caught \w+ in (?:Data|rep)"
         r"|^Error executing job with|^SystemExit|^-- Process [01] terminated|^[\w.]*\bAbort$"
         r"|ExceptionGroup: |CellExecutionError|^An error occurred while executing the foll",
         "subprocess.CalledProcessError: Command 'Rscript de.R' returned non-zero exit status 1."),
    Rule(HINT, r"Connection (?:reset|closed) by (?:remote )?peer|[Bb]roken ?[Pp]ipe|ncclRemoteError"
         r"|remote process exited|collective operation timeout|communicator was aborted",
         "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer", raised=True),
    Rule(ERROR, r"^KeyboardInterrupt", "KeyboardInterrupt", raised=True),
    Rule(STEP, r"^Error in (?:rule|group) \S+:|Error executing process >",
         "Error in rule align:"),
    Rule(ERROR, r"^Missing\w+Exception|^(?:Incomplete|Lock|Ambiguous|Wildcard)\w*(?:Exception|Error)"
         r"|^(?!Rule)\w+(?:Error|Exception) in (?:line|file) ",
         "MissingInputException in rule all in file Snakefile, line 1:\nMissing input files:"),
    Rule(ERROR, r"^\S*make\S*: \*\*\* (?:No rule|No targets)|: \*\*\* missing separator",
         "make: *** No rule to make target 'data.csv', needed by 'all'.  Stop."),
    Rule(SIGNAL, rf"^\S*make\S*: \*\*\* \[.*\] (?:{_SIGNALS})",
         "make: *** [Makefile:2: run] Segmentation fault"),
    Rule(ECHO, r"^\S*make\S*: \*\*\*|^(?:collect1|ninja|xargs|parallel): .*(?:returned|stop|exit|fail)"
         r"|^compilation (?:terminated|aborted)|errors occurred!|^error: (?:aborting due|could not"
         r" compile|subprocess-exited|metadata-gen)|^BEGIN failed|^Execution (?:halted|of \S+ abort)"
         r"|^Error termination\.|^Compilation failed|^FAILED(?:: | \()|^[01] errors?(?: generated.)?$",
         "make: *** [Makefile:2: all] Error 2"),
    Rule(ECHO, r"^(?:WorkflowError|RuleException)|^At least one job did not|^Exiting because a job"
         r"|see (?:the )?error messages? above"
         r"|Error is not recoverable|Exiting with failure status|Error in (?:rule|job)"
         r"|terminated with an error exit|^Command (?:exited with|terminated by)|^ERROR conda.cli"
         r"|^jobdash: the interpreter|^=* ?(?:(?:FAILURES|ERRORS)[ =]*$|1 failed.* in [01.]+s)",
         "Exiting because a job execution failed. Look above for error message"),
    STEP_FAILED,

    # Shells.
    # Scripts tidy up without looking first, and go on.
    Rule(WEAK, r"^(?:rm|rmdir|unlink): .*(?:No such file|(?:cannot|failed to) remove)"
         r"|^(?:mkdir|ln): .*File exists|ulimit: .*cannot modify",
         "rm: cannot remove 'old.out': No such file or directory"),
    Rule(SIGNAL, rf"(?:^|: line 1: +1 |^1 )(?:{_SIGNALS})(?![:,]| ?[01]| by)"
         r"|(?:[a-z01%\].]|\.\.\. )Killed$",
         "job.sh: line 4:  5341 Bus error               ./lookup"),
    Rule(ECHO, r"(?:^|: line 1: +1 )(?:Aborted|Terminated|Hangup|Exit 1|Done {3})(?!:)",
         "job.sh: line 4:  5321 Aborted                 ./hydro"),
    Rule(ERROR, r"^\S+: (?:eval: |-c: )?line 1: |^\S*sh: 1: |^\S+_script: 1: |^-?(?:ba|z)sh: "
         r"|: (?:Command not found|Undefined variable)\.",
         "job.sh: line 5: module: command not found"),
    Rule(ERROR, r"^timeout: sending signal", "timeout: sending signal TERM to command ‘python3’"),
    Rule(ERROR, r"^Lmod has detected the following error",
         "Lmod has detected the following error: The following module(s) are\nunknown: \"gcc/99\"",
         below=True),

    # Languages and their runtimes.
    # A MATLAB rank's own error. The other ranks were stopped because of it, and may complain.
    Rule(FATAL, r"^error: on rank 1: (?!The interpreter ended)", "error: on rank 2: bad mesh"),
    Rule(FATAL, r"^Error using \S|^Error: File: ",
         "Error using zeros\nRequested array exceeds maximum array size preference.", below=True),
    Rule(FATAL, r"^Error in \S+(?: \(line 1\))?$(?<!:)|^Error in @?\(.*\(line 1\)$",
         "Index in position 2 exceeds array bounds.\nError in preprocess (line 42)", above=True),
    Rule(ERROR, r"^ERROR: MATLAB error Exit Status",
         "Too many input arguments.\nERROR: MATLAB error Exit Status: 0x00000001", above=True),
    Rule(ERROR, r"^(?:Unrecognized|Undefined) (?:function|variable|field)|^Index exceeds"
         r"|^License (?:checkout failed|Manager Error)|^Not enough input arguments",
         "Unrecognized function or variable 'fit'."),
    Rule(FATAL, r"^Error in .*(?: :(?: |$)|`:$)|^Error:$|^Error: package or namespace",
         "Error in file(file, \"rt\") : cannot open the connection\nCalls: read.csv -> file\n"
         "  cannot open file 'a.csv': No such file or directory", detail=_R_DETAIL),
    Rule(FATAL, r"^\*\*\* caught (?:segfault|bus error|illegal)", " *** caught segfault ***"),
    Rule(FATAL, r"^(?:Fortran runtime error|forrtl: (?:severe|error(?!.*Abort))|ERROR STOP +[^01 ])"
         r"|^Operating system error|^Program received signal (?!SIGABRT)|Error allocating 1 bytes",
         "Fortran runtime error: End of file"),
    Rule(HINT, r"^Program received signal SIGABRT|^forrtl: error \(1\): Abort",
         "forrtl: error (76): Abort trap signal"),
    Rule(ECHO, r"^(?:ERROR )?STOP 1$|^ERROR STOP$", "STOP 3"),
    Rule(HINT, r"^(?:ERROR STOP|STOP (?!0|.*(?i:\bnormal|done|finish|success|complete)))", "STOP no mesh"),
    Rule(FATAL, r"^terminate called|^libc\+\+abi: terminat",
         "terminate called after throwing an instance of 'std::range_error'\n  what():  bad mesh",
         detail=r"^what\(\): +\S|^ERROR "),
    Rule(FATAL, r"Assertion .* failed|^Assertion failed|^Fatal Python error|Sanitizer: [a-zA-Z]"
         r"(?<!Sanitizer: D)|^(?:free|malloc|realloc|munmap_chunk)\(\): |^double free or|^corrupted "
         r"|\*\*\* (?:stack smashing|buffer overflow)|Caught signal|^Signal: (?!Abort|Term)"
         r"|\*\*\* Break \*\*\*|signal \(?1.{0,5}: (?:Segm|Bus|Illegal)|^Segmentation violation"
         r"|^Memory access fault",
         "hydro: a.c:3: main: Assertion `dt>0' failed."),
    Rule(FATAL, r"^Exception in thread \"|^Error: Could not find or load main",
         "Exception in thread \"main\" java.lang.RuntimeException: no start\n\tat A.f(A.java:4)\n"
         "Caused by: java.io.IOException: bad magic", detail=r"^Caused by: "),
    Rule(FATAL, r"^Error occurred during initialization of",
         "Error occurred during initialization of VM\nToo small maximum heap", below=True),
    Rule(FATAL, r"^thread '.*(?:panicked at|has overflowed)|^memory allocation of 1 bytes"
         r"|^panic: |^FATAL ERROR: .*heap",
         "thread 'main' panicked at a.rs:1:9:\nindex out of bounds"),
    Rule(FATAL, rf"^ERROR: (?:LoadError: |{EXCEPTION}\b)",
         "ERROR: LoadError: TaskFailedException\n    nested task error: DomainError with -1.0",
         detail=r"^(?:nested task error|caused by): "),
    Rule(FATAL, r"^\S+:1:in [`'].*\([A-Z][\w:]*\)$|^\S*lua[\d.]*: \S+:1: ",
         "a.rb:2:in `f': undefined method `upcase' for nil (NoMethodError)"),
    Rule(NOISE, r"^Use of uninit|isn't numeric|masks earlier|used only once|^Wide char|redefined at",
         "Use of uninitialized value $x in addition at a.pl line 2."),
    Rule(ERROR, r" at \S+ line 1(?:, <\S*> (?:line|chunk) 1)?(?:\.$|, near )|^Can't locate ",
         "Illegal division by zero at a.pl line 1."),
    Rule(ERROR, r"^while executing$", "invalid command name \"mol\"\n    while executing", above=True),
    Rule(ERROR, r"^r\(1\);$", "no observations\nr(2000);", above=True),
    Rule(FATAL, r"^FAILED \S+::|^ERROR \S+\.py(?:::| - )",
         "FAILED test_m.py::test_energy - assert 0.2 < 0.01"),
    Rule(FATAL, rf"^(?:Uncaught |Caused by: |Unhandled [Ee]xception[.:] )?{EXCEPTION}(?: \[\w+\])?(?::(?! *[-+.01e%]+$)|$)",
         "java.lang.IllegalStateException: closed", detail=r"^Caused by: "),
    Rule(FATAL, r"^(?:Key|Value|Index|Runtime|Assertion)Error: ", "KeyError: 7"),
    Rule(ERROR, r"undefined (?:reference to|symbol)|cannot find -l|multiple definition of"
         r"|No module named|version `\S+' not found",
         "a.c:(.text+0xa): undefined reference to `dgemm_'"),
    Rule(ERROR, r"^CMake Error", "CMake Error at CMakeLists.txt:3 (message):\n  Could NOT find GSL"),
    Rule(ERROR, r"^! (?:LaTeX Error|Undefined control|Package \S+ Error)",
         "! Undefined control sequence."),

    # Particular programs. A rule for a new tool usually goes here.
    Rule(HINT, r"^NetCDF: [\w ]{1,20}(?:not found|ID or name)$", "NetCDF: Variable not found"),
    # HTSeq. This is only a hint, so that a fuller line above the message goes first.
    Rule(HINT, r"^\[Exception type: \w+, raised in ",
         "The file has no features\n[Exception type: ValueError, raised in count.py:7]", above=True),
    Rule(HINT, r"^\[E::bgzf", "[E::bgzf_read] Read block operation failed"),
    Rule(ERROR, r"^\[E::|^\(ERR\)|^EXITING because|A USER ERROR has",
         "[E::bwa_idx_load_from_disk] fail to locate the index files"),
    # Banners need no row to find their reason, only to outrank the errors that come with them.
    Rule(FATAL, r"^Error in routine |^-+> FOAM FATAL|^-+ EXCEPTION|^FATAL CALLED FROM FILE|^\[ABORT\]$"
         r"|^EEEEEEE +RRRRRR|EEEE -+ G1Exception-START|PETSC ERROR: -+ Error Message|BOMB in "
         r"|^(?i:fatal error):$|fatal error occurred in .*:$|^#+ FATAL ERROR in|^(?:Exception M|Log m)essage:$",
         "Error in routine cdiaghg (161):\nproblems computing cholesky", below=True),
    Rule(FATAL, r"^Error termination (?:via|request) |^ARMCI Error: |^#* ?ERROR MESSAGE: \S",
         "Error termination via Lnk1e in /opt/g16/l301.exe"),
    Rule(ERROR, r"^current input line|^BOMLEV .* IS REACHED",
         "scf_input: unrecognized directive\n-----\ncurrent input line :", above=True),
    Rule(FATAL, r"^(?:Error|Inconsistency) in user input:",
         "Error in user input:\nInvalid command-line options\n  File 'md.tpr' does not exist",
         detail=r"^File '|^Invalid value|^Unknown command-line"),
    Rule(ERROR, r"curl: \(1\) ", "curl: (6) Could not resolve host: data.example"),
    Rule(FATAL, r"^\*\*\* An error occurred in MPI|^Fatal error in P?MPI",
         "*** An error occurred in MPI_Recv\n*** MPI_ERR_TRUNCATE: message truncated",
         detail=r"MPI_ERR_"),
    Rule(ERROR, r"VERY BAD NEWS|ZBRENT: fatal|Error EDDDAV|Convergence failure|Error on OPEN"
         r"|^Blowing-up|E R R O R|\bBOMB\b|^ENDRUN|_ABORT: |::Abort::|^FINISH (?:PE|called from)|^(?:Error|Fatal) in <",
         "ZBRENT: fatal error in bracketing"),

    # Any program. These are the most general rules, so they stay last.
    USAGE,
    Rule(ERROR, rf"(?i)(?<!no )(?:{_SYSTEM})(?!\w*[:=]? *(?:0|none|no|false)\b)",
         "mv: cannot stat 'md.tpr': No such file or directory"),
    # A metric or a count, such as a model's error or the number of failures.
    Rule(NOISE, r"(?i)\b(?:errors?|fail(?:ed|ures?)|killed|exceptions?|fatal|aborted|invalid|missing)"
         r"(?: \w+| ?\([^()]*\))?\"?(?: *[:=]\s*| is |\s+(?=[-+]?[01]+\.|[01]+e|0\b))"
         r"(?:[-+]?[01.]+(?:e[-+]?[01]+)?%?(?:$|[,;|)}\t]| {2}| [-+±|(#]| \S+$| \S+ ?[:=])|none$|\[\])"
         r"|\b(?:no|0|zero|without|any) +(?:\w+ )?(?:errors?|fail\w+|exceptions?)\b(?!:)"
         r"|\b(?:standard|std\.?|squared?|absolute|relative|mean|rms|max\w*|test|train\w*|val\w*"
         r"|residual|sampling|percent|estimated|average|total|l1|oob|prediction|cv) error(?!: +[a-z])"
         r"|^Error: (?:Within|\w+(?::\w+)?)$(?<![a-z]ed)(?<!out)"
         r"|\berror[ -](?:rate|bar|estimate|norm|toler|correct|model|terms?\b|handl|file|log|function"
         r"|vector|matrix|detection|control|threshold|analysis|bound)|(?:\berror ?=|[\w:] error) *[-+]?[01]*\.[01]",
         "Residual standard error: 3.046 on 30 degrees of freedom"),
    # The heading of a table.
    Rule(NOISE, r"(?i)^(?!\W*(?:error|fatal))(?!.*1)(?=.*\berror\b)[^:!*]{1,60}\S {3,}[^\s:!][^:!]{0,60}\S {3,}[^\s:!][^:!]*$",
         "ITER     TOTAL ENERGY     DIIS ERROR"),
    Rule(ERROR, r"\b(?:ERROR(?:L1)?|FATAL|(?:CRITICAL|SEVERE)(?! (?!ERROR|FAIL)[A-Z]{4})|PANIC)\b(?![-./=_]| {2,}[A-Z]+\b)"
         r"|^\W{0,4}(?i:(?:fatal |parse |syntax |runtime |internal )?error|fatal|abort(?:ing)?)"
         r"(?:\[\w+\]| ?\(.*\))? ?[]:!]|[]:)] +(?i:(?:fatal |parse |syntax )?error|fatal)\b(?![-_./])"
         r"|\"(?:level|levelname|severity)\": ?\"(?i:error|fatal|crit)|level=(?:error|fatal)"
         r"|^(?:\w+ ){1,3}(?:error|an Error): +[A-Za-z]|^Error [Mm]essage: ?[A-Za-z]"
         r"|^[EF]01 |^F1 1:|\b(?:CUDA|NCCL|HIP|[Cc]uda|MPI|I/O|[Ww]rite|[Rr]ead|[Ff]atal) (?:error|failure)",
         "ERROR: Lost atoms: original 500 current 3"),
    Rule(ERROR, r"(?i)\berror termination|\babnormal(?:ly| program)?[ _](?:termin|end|exit)|\binternal error"
         r"|(?:terminated|ended|finished) -?abnormally|\baborting the run"
         r"|\b(?:not (?:achieved|converged)|error).*\b(?:stopping|aborting)\W*$",
         "ORCA finished by error termination in MDCI"),
    Rule(ERROR, r"^[-*?!=>]{1,9} ?(?i:error\b(?![-_=]| (?!in |while |\w+ing )[a-z]))|^Error[,.] "
         r"|^Error in \"|^Error \w+_\w+ ?: +[A-Za-z]|^Error (?:at|on|from) [\w ]{1,20}: +[A-Za-z]",
         "*** Error while reading the mesh"),
    Rule(ERROR, r"(?i)^(?:\[[\w:]+\]|[\w./+-]+(?: \w+)?:) (?:.*[ :])?(?:can(?:not|'t)|could(?: not|n't)"
         r"|unable to|fail(?:ed)? to(?! converge)|invalid|unrecognized|unknown option|unexpected|truncated(?! oct)"
         r"|not in \w+ format|missing (?:\w+ )?operand|not found|corrupt|requires an arg)",
         "samtools sort: truncated file. Aborting"),
    Rule(HINT, r"(?i)(?:^|[]:.!] +)(?:error(?= \w+ing\b| [01]+:|$)|exception|can(?:not|'t| not open)|could(?: not|n't)|unable to"
         r"|fail(?:ed|ure)?|invalid|unknown (?:option|arg|command|key)|unrecognized|illegal"
         r"|missing|unsupported|unexpected)\b(?![-_./])(?! {2}| [-+]?[01])"
         r"|^(?:\[[a-z]\w*\]|[\w.+-]+:) .*\b(?:is not|are not|must|too (?:many|few|large)|mismatch|bad)\b"
         r"|(?<![-_./])\b(?:an error|error (?:occurred|while|in|reading|opening|writing|loading)"
         r"|syntax error|aborting|giving up|not found|does(?: not|n't) exist|(?:did|does) not converge"
         r"|diverged|not converged|timed out|segmentation fault|segfault|core dumped|is not (?:set|a"
         r" valid|installed)|must be (?:set|spec|given)|connection refused|access denied|(?<![01] )"
         r"(?<!QC-)failed(?: to|[:.,!]| with| for| in| at| on)|nans? (?:detected|encountered|found)|is nan)"
         r"|\blicensed? (?:\w+ ){0,4}(?:expired|reached|denied)",
         "Could not open the mesh"),
    Rule(HINT, r"^(?:[\w/]+ ){1,3}error:$", "Range checking error:\nThe index is negative"),
    Rule(NOISE, r"^[\w ]+[:=] +[-+.01e%]+$", "reads that failed the filter: 400"),
    Rule(WEAK, r"(?i)(?<![-_./=])\b(?:fail(?:ed|s|ure)|abort(?:ed)?|crash(?:ed)?|killed|end.of.file"
         r"|errors?(?! [-+]?[01]|.*[:=] *[-+]?[01][-+.01e]*(?:[, ]|$))|unknown \w{3,}"
         r"|problems?(?: with| in|(?=!))|(?:a|serious) problems?|cannot|can not be|can't|could(?: not|n't)|unable"
         r"|n(?:ot|'t) (?:enough|compatible|allowed|supported|implemented|available|defined|possible|recogni[sz]ed|valid|exist)"
         r"|no \w+(?: \w+)? (?:found|given|specified|provided|available|detected)|invalid|illegal|wrong|incorrect|bad"
         r"|inconsisten(?:t|cy)|incompatible|mismatch|too (?:many|few|small|large|big|long|short|close|high|low)|exceed(?:s|ed)"
         r"|out of (?:range|bounds)|must (?:be|have)|(?:is|are) (?:needed|required|missing|empty)|insufficient|corrupt(?:ed)?"
         r"|impossible|unstable|blow(?:ing|n|s)?.up|already exists|exiting|quitting|please (?:specify|provide|set|give)"
         r"|check your|erroneous|(?:wanted|expected) an?|(?:does|did)(?: not|n't) (?:contain|match|have|support|fit|agree)"
         r"|(?:have|has) different|(?:stop(?:ping)?|terminating|halt(?:ed|ing))(?=[.! ]*$)|no convergence|not positive.definite"
         r"|is (?:singular|undefined|negative)|max(?:imum|\.) (?:\w+ ){0,5}reached|max\. cycles)\b(?![-_/=]|\.\w)",
         "solver failed 1"),
)
# fmt: on
