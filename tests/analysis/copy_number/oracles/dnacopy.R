# Writes dnacopy.tsv.gz: simulated bins, and the segment that DNAcopy puts each in.
# Run in this folder: Rscript dnacopy.R
library(DNAcopy)
set.seed(1)
sizes <- c(900, 500, 260, 150, 60, 30, 8)
chromosome <- rep(seq_along(sizes), sizes)
noises <- list(
  normal = function(n) rnorm(n, sd = 0.08),
  heavy = function(n) 0.06 * rt(n, df = 4),
  wavy = function(n) as.numeric(arima.sim(list(ar = 0.4), n, sd = 0.07))
)

planted <- function(n) {
  level <- numeric(n)
  for (change in seq_len(if (n < 30) 0 else sample(1:3, 1))) {
    width <- min(sample(c(5, 8, 15, 40, 120, 400), 1), n %/% 2)
    start <- sample(n - width + 1, 1)
    level[start:(start + width - 1)] <- sample(c(-1, -0.5, -0.25, 0.2, 0.35, 0.6), 1)
  }
  level
}

tables <- list()
for (kind in names(noises)) for (copy in 1:4) {
  value <- round(unlist(lapply(sizes, planted)) + noises[[kind]](sum(sizes)), 3)
  found <- segment(
    CNA(value, chromosome, seq_along(value), data.type = "logratio"),
    alpha = 0.001, min.width = 5, undo.splits = "sdundo", undo.SD = 2.2, verbose = 0
  )$output
  case <- paste0(kind, copy)
  tables[[case]] <- data.frame(case, chromosome, value, segment = rep(seq_len(nrow(found)), found$num.mark))
}
write.table(do.call(rbind, tables), gzfile("dnacopy.tsv.gz"), sep = "\t", quote = FALSE, row.names = FALSE)
