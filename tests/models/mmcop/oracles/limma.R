# Made-up inputs, each followed by limma 3.54's t, p and FDR for the first 5 samples against the
# other 7. Rows are probes. Run in this folder: Rscript limma.R
set.seed(3)
first <- rep(1:0, c(5, 7))
save_case <- function(x, name) {
  x <- round(x, 5)
  fit <- limma::eBayes(limma::lmFit(x, cbind(1, first)))
  result <- limma::topTable(fit, 2, Inf, sort.by = "none")[c("t", "P.Value", "adj.P.Val")]
  cat(name, "prior degrees of freedom:", fit$df.prior, "\n")
  file <- gzfile(paste0(name, ".tsv.gz"))
  write.table(cbind(x, result), file, sep = "\t", row.names = FALSE, col.names = FALSE)
}
noise <- matrix(rnorm(200 * 12), 200)
effect <- outer(rnorm(200) * (runif(200) < 0.3), first) * 2

x <- 8 + effect + noise * sqrt(4 / rchisq(200, 4))
x[1:2, ] <- 0.5 # constant
save_case(x, "complete")

x[runif(length(x)) < 0.2] <- NA
x[3, ] <- x[4, 1:5] <- x[5, 6:12] <- NA # a group or both are absent
x[6, ] <- c(1, rep(NA, 10), 2) # no residual degrees of freedom
save_case(x, "gaps")

residuals <- t(resid(lm(t(noise) ~ first)))
save_case(effect + residuals / apply(residuals, 1, sd) * runif(200, 0.9, 1.1), "equal_variances")
