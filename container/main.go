// Command container is the runner on AWS. In CodeBuild and Fargate it does the
// one job that its environment names. In Lambda it does a job for each invocation.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/aws/aws-lambda-go/lambda"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner"
)

const (
	envWorkDir = "STEPFORM_WORK_DIR"
	// defaultWorkDir is the same on every platform, so that a plan made on one can be applied on another.
	defaultWorkDir = "/tmp/stepform"
)

// invocation is the payload of a Lambda invocation.
type invocation struct {
	Job string `json:"job"`
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == runner.HelperArgument {
		os.Exit(runner.CredentialHelper(os.Args[2:]))
	}
	if err := start(); err != nil {
		slog.Error("the runner failed", "error", err)
		os.Exit(1)
	}
}

func start() error {
	// Further signals are ignored, since the engine may be saving its state.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	broker := os.Getenv(job.EnvBroker)
	client, err := signingClient(ctx, broker)
	if err != nil {
		return err
	}
	workDir := cmp.Or(os.Getenv(envWorkDir), defaultWorkDir)
	opts := runner.Options{
		Job: os.Getenv(job.EnvID), Broker: broker, Client: client,
		WorkDir: workDir, CacheDir: filepath.Join(workDir, "cache"),
		Environ: os.Environ(), Install: true, Stderr: os.Stderr,
	}
	// CodeBuild's Lambda compute has a runtime API too, which is not ours to use.
	if opts.Job == "" && os.Getenv("AWS_LAMBDA_RUNTIME_API") != "" {
		stop()
		lambda.Start(func(ctx context.Context, in invocation) error {
			opts := opts
			opts.Job, opts.NoPreviews = in.Job, true
			opts.Deadline, _ = ctx.Deadline()
			return runner.Run(ctx, opts)
		})
		return nil
	}
	if opts.Deadline, err = deadline(os.Getenv, time.Now()); err != nil {
		return err
	}
	return runner.Run(ctx, opts)
}

// deadline returns when the platform will kill this process, or zero for never.
func deadline(getenv func(string) string, now time.Time) (time.Time, error) {
	text := getenv(job.EnvTimeout)
	if text == "" {
		return time.Time{}, nil
	}
	seconds, err := strconv.ParseInt(text, 10, 32)
	if err != nil || seconds <= 0 {
		return time.Time{}, fmt.Errorf("%s is %q, and must be a positive number of seconds", job.EnvTimeout, text)
	}
	limit := time.Duration(seconds) * time.Second
	// CodeBuild's clock started before the runner did. Its start time may also count
	// a long wait in the queue, which the limit does not, so it takes only so much.
	if began, err := strconv.ParseInt(getenv("CODEBUILD_START_TIME"), 10, 64); err == nil {
		limit -= min(max(now.Sub(time.UnixMilli(began)), 0), 5*time.Minute, limit/3)
	}
	return now.Add(limit), nil
}
