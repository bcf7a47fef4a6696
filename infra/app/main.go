// Command app is the CDK app behind cdk.json. It reads deployment.yaml, or the
// file named by the context value config or by STEPFORM_CONFIG. With the context
// value adopt=true it makes an empty stack, into which retained data can be imported.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/infra"
)

func main() {
	if err := synthesize(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func synthesize() error {
	if _, err := exec.LookPath("node"); err != nil && os.Getenv("JSII_NODE") == "" {
		return errors.New("CDK needs Node.js 20 or later, and node is not on PATH")
	}
	defer jsii.Close()
	app := awscdk.NewApp(&awscdk.AppProps{Outdir: jsii.String(cmp.Or(os.Getenv("CDK_OUTDIR"), "cdk.out"))})
	path, _ := app.Node().TryGetContext(jsii.String("config")).(string)
	config, err := infra.LoadConfig(cmp.Or(path, os.Getenv("STEPFORM_CONFIG"), "deployment.yaml"))
	if err != nil {
		return err
	}
	if app.Node().TryGetContext(jsii.String("adopt")) == "true" {
		infra.NewEmptyStack(app, config)
	} else if _, err := infra.NewStack(app, infra.PipelineProps{Config: config}); err != nil {
		return err
	}
	app.Synth(nil)
	return nil
}
