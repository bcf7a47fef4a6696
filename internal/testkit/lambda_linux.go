package testkit

import (
	"fmt"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// StartAsOnLambda starts a program in which, as on Lambda and unlike in its
// emulator, no process may ask for a parent-death signal.
func StartAsOnLambda(cmd *exec.Cmd) error {
	const load, ifEqual, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	// The offsets of a system call's number and first argument in seccomp_data.
	const number, firstArgument = 0, 16
	filter := []unix.SockFilter{
		{Code: load, K: number},
		{Code: ifEqual, K: unix.SYS_PRCTL, Jf: 3},
		{Code: load, K: firstArgument},
		{Code: ifEqual, K: unix.PR_SET_PDEATHSIG, Jf: 1},
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	started := make(chan error, 1)
	go func() {
		// The filter binds this thread and its children. Left locked, the thread runs nothing else.
		runtime.LockOSThread()
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
			started <- fmt.Errorf("setting a seccomp filter: %w", errno)
			return
		}
		started <- cmd.Start()
	}()
	return <-started
}
