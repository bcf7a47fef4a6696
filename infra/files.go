package infra

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/policy"
)

const module = "github.com/stepform/stepform"

// files is what a deployment uploads, laid out beside the cloud assembly.
type files struct {
	dir          string
	runnerSHA256 string
	buildspec    map[string]any
}

// function is the directory that becomes a function's zip.
func (f *files) function(name string) string { return filepath.Join(f.dir, name) }

// image is the context of container/Dockerfile.
func (f *files) image() string { return filepath.Join(f.dir, "image") }

func (f *files) runner() string { return filepath.Join(f.image(), "runner") }

// prepare builds or finds the programs, and lays them out as assets.
func prepare(scope constructs.Construct, props PipelineProps) (*files, error) {
	source, err := sourceDir()
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Join(*awscdk.Stage_Of(scope).Outdir(), "build", *scope.Node().Addr()))
	if err != nil {
		return nil, fmt.Errorf("locating the output directory: %w", err)
	}
	binaries := cmp.Or(props.Binaries, os.Getenv("STEPFORM_BINARIES"))
	if binaries == "" {
		binaries = filepath.Join(dir, "bin")
		if err := compile(source, binaries, props.Config.Cloud.Architecture); err != nil {
			return nil, err
		}
	}
	config, err := json.Marshal(props.Config)
	if err != nil {
		return nil, fmt.Errorf("encoding the configuration: %w", err)
	}

	f := &files{dir: dir}
	for _, name := range functionNames {
		if _, err := copyFile(filepath.Join(binaries, name), filepath.Join(f.function(name), "bootstrap"), 0o755); err != nil {
			return nil, err
		}
		if err := writeFile(filepath.Join(f.function(name), "deployment.json"), config, 0o644); err != nil {
			return nil, err
		}
	}
	if err := f.addPolicies(props.Config.Mandatory); err != nil {
		return nil, err
	}
	runner, err := copyFile(filepath.Join(binaries, "runner"), f.runner(), 0o755)
	if err != nil {
		return nil, err
	}
	f.runnerSHA256 = fmt.Sprintf("%x", sha256.Sum256(runner))
	if _, err := copyFile(filepath.Join(source, "container", "Dockerfile"), filepath.Join(f.image(), "Dockerfile"), 0o644); err != nil {
		return nil, err
	}
	buildspec, err := os.ReadFile(filepath.Join(source, "container", "buildspec.yml"))
	if err == nil {
		err = yaml.Unmarshal(buildspec, &f.buildspec)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the buildspec: %w", err)
	}
	return f, nil
}

// addPolicies puts the mandatory policies beside the review function, where nothing that runs can change them.
func (f *files) addPolicies(dirs []string) error {
	set := discover.MandatoryPolicies(dirs)
	if set.Error != "" {
		return fmt.Errorf("reading the mandatory policies: %s", set.Error)
	}
	content, _ := json.Marshal(set) // It holds only text.
	return writeFile(filepath.Join(f.function(review), policy.MandatoryFile), content, 0o644)
}

// sourceDir finds this module, in a clone or in the module cache of an app that imports it.
func sourceDir() (string, error) {
	// The path is absolute unless the app was built with -trimpath.
	if _, file, _, ok := runtime.Caller(0); ok && filepath.IsAbs(file) {
		dir := filepath.Dir(filepath.Dir(file))
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	dir := strings.TrimSpace(string(out))
	if err != nil || dir == "" {
		return "", fmt.Errorf("finding the source of %s: run the app inside a Go module that requires it, without vendoring", module)
	}
	return dir, nil
}

// compile writes the six programs to dir. The same source gives the same bytes,
// so that a deployment without changes uploads nothing.
func compile(source, dir, runnerArch string) error {
	build := func(arch, output string, packages ...string) error {
		args := append([]string{"build", "-trimpath", "-buildvcs=false", "-tags=lambda.norpc", "-ldflags=-s -w", "-o", output}, packages...)
		cmd := exec.Command("go", args...)
		cmd.Dir = source
		cmd.Env = append(cmd.Environ(), "GOOS=linux", "GOARCH="+arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", strings.Join(packages, " "), err, bytes.TrimSpace(out))
		}
		return nil
	}
	fmt.Fprintln(os.Stderr, "Building the functions and the runner. The first time takes a few minutes.")
	packages := lo.Map(functionNames, func(name string, _ int) string { return "./functions/" + name })
	if err := build("arm64", dir+string(filepath.Separator), packages...); err != nil {
		return err
	}
	return build(runnerArch, filepath.Join(dir, "runner"), "./container")
}

func copyFile(from, to string, mode os.FileMode) ([]byte, error) {
	data, err := os.ReadFile(from)
	if err != nil {
		return nil, fmt.Errorf("reading a file to deploy: %w", err)
	}
	return data, writeFile(to, data, mode)
}

// writeFile overrides the umask, because Lambda reads its files as another user.
func writeFile(path string, data []byte, mode os.FileMode) error {
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, mode), os.Chmod(path, mode)); err != nil {
		return fmt.Errorf("writing a file to deploy: %w", err)
	}
	return nil
}
