// Package awsutil has the helpers for AWS that both engines use: the SDK's
// configuration, secrets, jobs' role sessions, and signing in with IAM.
package awsutil

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/stepform/stepform/internal/bounded"
)

// deadlines bound each attempt at a call, those for credentials included.
var deadlines = bounded.Deadlines{Stall: 2 * time.Minute, Total: 15 * time.Minute}

// LoadConfig reads the default configuration, and gives its calls deadlines.
func LoadConfig(ctx context.Context) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithReadTimeout(deadlines.Stall).WithTimeout(deadlines.Total)
	cfg, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client))
	if err != nil {
		return aws.Config{}, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	return cfg, nil
}

// LazyConfig is the process's default configuration, loaded on first use, so that a deployment
// which needs nothing from AWS never looks for credentials. Its zero value is ready to use.
type LazyConfig struct {
	mu     sync.Mutex
	loaded *aws.Config
}

// Get returns the configuration. A failure is not remembered.
func (l *LazyConfig) Get(ctx context.Context) (aws.Config, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loaded == nil {
		cfg, err := LoadConfig(ctx)
		if err != nil {
			return aws.Config{}, err
		}
		l.loaded = &cfg
	}
	return *l.loaded, nil
}

// ForSTS is Get with a region even when none is configured: every region's STS
// gives the same answers.
func (l *LazyConfig) ForSTS(ctx context.Context) (aws.Config, error) {
	cfg, err := l.Get(ctx)
	if cfg.Region == "" || cfg.Region == "aws-global" {
		cfg.Region = "us-east-1"
	}
	return cfg, err
}
